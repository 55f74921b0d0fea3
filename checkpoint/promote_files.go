package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
)

// minReused is the size from which a promotion looks for an equal file in the durable store.
const minReused = 1 << 20

// upload copies the files of a part of a checkpoint from the tier to the durable store. It
// returns those that a later upload may clone. If it is resumed, it leaves out the files that are there.
func (s *Store) upload(ctx context.Context, part *catalog.Manifest, earlier *history, resumed bool) (map[xxh3.Uint128]storedFile, error) {
	id := part.ID()
	from, err := catalog.OpenExcerpt(s.tier, part)
	if err != nil {
		return nil, catalog.Unreadable(err)
	}
	present := make(map[string]bool)
	if resumed {
		if present, err = catalog.Files(ctx, s.backend, id); err != nil {
			return nil, err
		}
	}
	to, stored := s.toStore(), make(map[xxh3.Uint128]storedFile)
	to.history = earlier
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(parallelWrites)
	for _, f := range part.Files {
		content := xxh3.HashString128(fmt.Sprint(f.Size, f.Sums, f.Ends))
		if f.Size >= minReused {
			stored[content] = storedFile{id, f}
		}
		if present[f.Name] {
			continue
		}
		uploads.Go(func() error {
			if _, cloned := s.reuse(ctx, to, content, id, f.Name); cloned {
				return nil
			}
			return from.CopyFile(ctx, f.Name, from.In(s.backend))
		})
	}
	return stored, uploads.Wait()
}

// commitPromoted gives the durable store the manifest of a checkpoint whose files it has.
func (s *Store) commitPromoted(ctx context.Context, id catalog.ID) error {
	c, err := catalog.Open(ctx, s.tier, id)
	if err != nil {
		return catalog.Unreadable(err)
	}
	pins, err := catalog.Pins(ctx, s.tier)
	if err != nil {
		return catalog.Unreadable(err)
	}
	if err := s.checkPresent(ctx, &c.Manifest); err != nil {
		return err
	}
	if err := s.checkCurrent(ctx); err != nil {
		return err
	}
	c.Format = 0
	err = s.publish(ctx, &c.Manifest, pins[id])
	if errors.Is(err, fs.ErrExist) {
		// An earlier try or attempt has got this far, but perhaps not to the last sync.
		err = catalog.Recommit(ctx, s.backend, id)
	}
	if err == nil {
		err = s.extendLineage(ctx, &c.Manifest)
	}
	if err == nil {
		s.afterCommit(ctx)
	}
	return err
}
