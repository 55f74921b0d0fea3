package hf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn/cairn/storage"
)

// A treeEntry is an element of a listing. LFS is set for a file that is kept in LFS or Xet.
type treeEntry struct {
	Type, Path, OID string
	Size            int64
	LFS             struct{ OID string }
}

// nextPage finds the query of the next page in a Link header. The rest of that address is not
// used, because a mirror passes on the Hub's own.
var nextPage = regexp.MustCompile(`<[^>?]*\??([^>]*)>[^,]*\brel="?next\b`)

func (b *backend) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	if err := storage.CheckName("list", dir); err != nil && dir != "." {
		return nil, err
	}
	if known, ok := b.listings.Load(b.path(dir)); ok {
		return slices.Clone(known.([]storage.Entry)), nil
	}
	entries, err := b.list(ctx, b.path(dir))
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", strings.TrimSuffix(b.String()+"/"+dir, "/."), err)
	}
	b.listings.Store(b.path(dir), entries)
	return slices.Clone(entries), nil
}

func (b *backend) list(ctx context.Context, dir string) (entries []storage.Entry, err error) {
	u := b.address("api", b.kind, b.id, "tree", b.commit)
	if dir != "." {
		u = b.address("api", b.kind, b.id, "tree", b.commit, url.PathEscape(dir))
	}
	for asked := make(map[string]bool); !asked[u.RawQuery]; {
		asked[u.RawQuery] = true
		var page []treeEntry
		header, err := b.ask(ctx, u, &page)
		if errors.Is(err, fs.ErrNotExist) {
			if u.RawQuery == "" && dir != "." {
				return nil, nil
			}
			// Callers would take it for an empty folder.
			return nil, errors.New("a page of the listing is missing: " + err.Error())
		} else if err != nil {
			return nil, err
		}
		for _, e := range page {
			if name := path.Base(e.Path); path.Dir(e.Path) == dir && name[0] != '.' {
				entries = append(entries, storage.Entry{Name: name, IsDir: e.Type == "directory"})
			}
			if e.Type == "file" && e.OID != "" {
				b.blobs.LoadOrStore(e.Path, blob{size: e.Size, version: cmp.Or(e.LFS.OID, e.OID), link: b.link(e.Path)})
			}
		}
		next := nextPage.FindStringSubmatch(strings.Join(header.Values("Link"), ","))
		if next == nil {
			slices.SortFunc(entries, func(a, b storage.Entry) int { return strings.Compare(a.Name, b.Name) })
			return slices.Compact(entries), nil
		}
		u.RawQuery = next[1]
	}
	return nil, errors.New("the pages of the listing go in a circle")
}
