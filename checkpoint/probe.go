package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
)

// probeDir holds the files of probes. No checkpoint has that name.
const probeDir = catalog.CheckpointsDir + "/probe"

// probe commits a file as a checkpoint is committed, and checks that nobody else then
// could. Attempts and commits rest on that.
func (s *Store) probe(ctx context.Context) error {
	dir := path.Join(probeDir, rand.Text())
	var err error
	// Another attempt may sweep the file away once, so two successes prove nothing yet.
	for range 3 {
		err = s.backend.Create(ctx, path.Join(dir, catalog.ManifestName), func(w io.Writer) error {
			_, err := io.WriteString(w, dir)
			return err
		})
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	cleaning, done := guard.Outlast(ctx)
	defer done()
	_ = s.backend.DeleteAll(cleaning, dir)
	if err != nil {
		return fmt.Errorf("%s cannot commit a checkpoint: %w", s.backend, err)
	}
	return fmt.Errorf("%s lets a file be created twice, so two jobs could overwrite each other's checkpoints: use a store whose create-if-absent is exclusive, which on S3 is one that honours If-None-Match", s.backend)
}
