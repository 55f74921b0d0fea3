package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// A full disk takes no new file, and that is just when a job needs its supervisors. So in
// a folder each has a spare file from the start, which it can overwrite in place. They share
// the disk, so one that finds it full also reads the others' spares from then on.

// spareSize has room for the reports of over a hundred ranks.
const spareSize = 64 << 10

func spareName(node int) string { return fmt.Sprintf("%s/%d.spare", rundir.NodesDir, node) }

func (b *board) inFolder() bool { return !storage.IsURL(b.store.String()) }

func (b *board) makeSpare(ctx context.Context) error {
	return b.store.Put(ctx, spareName(b.node), func(w io.Writer) error {
		// Zeros might be stored as a hole.
		_, err := w.Write(bytes.Repeat([]byte{0xff}, spareSize))
		return err
	})
}

// putSpare ends the notice with a zero byte.
func (b *board) putSpare(own notice) error {
	data, err := checkedjson.Marshal(own)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(b.store.String(), spareName(b.node)), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, 0))
	return errors.Join(err, file.Close())
}

// readSpare returns the zero notice if it finds none, as during a write.
func (b *board) readSpare(ctx context.Context, node int) (n notice) {
	file, err := b.store.Open(ctx, spareName(node))
	if err != nil {
		return n
	}
	defer file.Close()
	data, _ := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
	data, _, _ = bytes.Cut(data, []byte{0})
	n, _ = checkedjson.Unmarshal[notice](data)
	return n
}
