package metriclog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/storage"
)

const tailName = "metrics-%06d.tail"

// A write would be a fifth of all that cairn adds to a step. So only the steps that a resume
// repeats first, those just after a save, are written at once. Later steps are written in groups.
const (
	eagerSteps = 64
	groupTime  = 250 * time.Millisecond
)

// A Tail is a local file with an attempt's entries that are in no segment yet, so that
// they outlive a kill and the steps that are repeated can be compared with them. It is a
// series of encoded [Entries], each after its length.
//
// No resume depends on it, so it is never synced, and a fault only ends it.
type Tail struct {
	disk   afero.Fs
	path   string
	file   afero.File // nil before the first entry
	size   int64
	failed bool
	// byCursor is set if no step is repeated, so that each is written at once.
	byCursor bool

	steps   int       // since the last save
	waiting Entries   // not written yet
	since   time.Time // of the last write
}

// OpenTail returns the tail of an attempt in dir. It first stores as segments what earlier
// attempts have left there.
func OpenTail(ctx context.Context, disk afero.Fs, dir string, store storage.Backend, attempt int, byCursor bool) *Tail {
	files, _ := nfs.ReadDir(disk, dir)
	for _, f := range files {
		var earlier int
		if _, err := fmt.Sscanf(f.Name(), tailName, &earlier); err != nil || earlier >= attempt {
			continue
		}
		path := filepath.Join(dir, f.Name())
		data, err := afero.ReadFile(disk, path)
		if es := decodeTail(data); len(es) > 0 {
			err = Segment{Step: es[0].Step, Attempt: earlier}.write(ctx, store.Create, es)
		}
		if err == nil || errors.Is(err, fs.ErrExist) {
			_ = disk.Remove(path)
		}
	}
	return &Tail{disk: disk, path: filepath.Join(dir, fmt.Sprintf(tailName, attempt)), byCursor: byCursor}
}

// decodeTail returns the entries before any that are torn.
func decodeTail(data []byte) (all Entries) {
	for r := wire.NewReader(data); ; {
		var es Entries
		if es.UnmarshalBinary(r.Bytes()) != nil {
			return all
		}
		all = append(all, es...)
	}
}

// add takes the entries of a step.
func (t *Tail) add(step Entries) {
	if t == nil || len(step) == 0 {
		return
	}
	t.steps++
	t.waiting = append(t.waiting, step...)
	if t.byCursor || t.steps <= eagerSteps || t.steps%eagerSteps == 0 || time.Since(t.since) >= groupTime {
		t.write(t.waiting)
	}
}

func (t *Tail) noteSave() {
	if t != nil {
		t.steps = 0
	}
}

func (t *Tail) write(es Entries) {
	t.waiting, t.since = t.waiting[:0], time.Now()
	if t.failed || len(es) == 0 {
		return
	}
	var err error
	if t.file == nil {
		if t.file, err = t.disk.OpenFile(t.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666); err != nil {
			t.file, t.failed = nil, true
			return
		}
	}
	data, _ := es.MarshalBinary()
	n, err := t.file.WriteAt(wire.AppendBytes(nil, data), t.size)
	t.size, t.failed = t.size+int64(n), err != nil
}

// reset leaves only the given entries in the file.
func (t *Tail) reset(es Entries) {
	if t != nil && t.file != nil {
		t.size, t.failed = 0, t.file.Truncate(0) != nil
		t.write(es)
	}
}

func (t *Tail) close(remove bool) {
	if t == nil || t.file == nil {
		return
	}
	_ = t.file.Close()
	if remove {
		_ = t.disk.Remove(t.path)
	}
}
