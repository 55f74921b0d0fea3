package bucket

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn/cairn/storage"
)

// ErrNoNextPage is the failure of a listing that would otherwise miss keys, or never end.
var ErrNoNextPage = errors.New("the service cut a listing short without saying where it goes on")

// A Query asks for the keys that start with a prefix.
type Query struct {
	Prefix string
	// Shallow has the keys of a subfolder listed as one key that ends in a slash.
	// Otherwise the listing is for a removal, and may include unfinished files.
	Shallow bool
}

// List implements [storage.Backend].
func (b *Backend) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	prefix, err := b.folder("list", dir)
	if err != nil {
		return nil, err
	}
	var entries []storage.Entry
	err = b.walk(ctx, Query{Prefix: prefix, Shallow: true}, func(keys []string) error {
		for _, key := range keys {
			// Some tools mark a folder with an object that has no name in it.
			name, isDir := strings.CutSuffix(key[len(prefix):], "/")
			if name != "" && name[0] != '.' {
				entries = append(entries, storage.Entry{Name: name, IsDir: isDir})
			}
		}
		return nil
	})
	if err != nil {
		return nil, b.failed("listing", prefix, err)
	}
	// Services sort folders by their names with the slash, or not at all.
	slices.SortStableFunc(entries, func(a, b storage.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(entries), nil
}

// walk calls visit with each page of keys.
func (b *Backend) walk(ctx context.Context, q Query, visit func(keys []string) error) error {
	for token := ""; ; {
		var keys []string
		var next string
		err := b.policy.Do(ctx, func(ctx context.Context) (err error) {
			keys, next, err = b.service.ListObjects(ctx, q, token)
			return err
		})
		if err != nil {
			return err
		}
		for _, key := range keys {
			if !strings.HasPrefix(key, q.Prefix) {
				return fmt.Errorf("the service listed the key %q, which is outside the folder", key)
			}
		}
		if err := visit(keys); err != nil || next == "" {
			return err
		}
		if next == token {
			return ErrNoNextPage
		}
		token = next
	}
}
