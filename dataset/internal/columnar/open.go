package columnar

import (
	"fmt"
	"reflect"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
)

// A File is a file of a set, with the plan for its schema.
type File[T any] struct {
	shard.Shard[T]
	Plan *Plan
	// Digest is the hash of the file's metadata and of samples of its content.
	Digest uint64
}

// Open is [shard.Open] for the columns that T and the list select. The name of the
// format starts errors and the fingerprint, and is the key of struct tags.
func Open[Public, T any](format string, opts datafile.Options, columns []string, open func(*datafile.Group, *Selection) ([]File[T], error)) (*shard.Set[T], error) {
	selection, err := newSelection(reflect.TypeFor[T](), columns, format)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", format, err)
	}
	return shard.Open[Public](format, opts, func(g *datafile.Group) ([]shard.Shard[T], string, error) {
		files, err := open(g, selection)
		if err != nil {
			return nil, "", err
		}
		shards, digests := make([]shard.Shard[T], len(files)), make([]uint64, len(files))
		for i, f := range files {
			shards[i], digests[i] = f.Shard, f.Digest
		}
		fingerprint := fmt.Sprintf("%s, columns=%016x, %s", format, files[0].Plan.digest(), datafile.Fingerprint(digests))
		return shards, fingerprint, checkAgreement(files)
	})
}
