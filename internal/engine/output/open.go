package output

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/nfs"
)

// A Takeover is how an attempt makes the files of a run's folder its own.
//
// An earlier attempt may still be alive, where locks are not shared, and write through
// the file that it has open. So each file is replaced by a copy, which that attempt has
// no hold on.
type Takeover struct {
	Disk        afero.Fs
	Dir         string // the run's
	Rank, World int
	// InPlace does without copies, because no earlier attempt can be alive.
	InPlace bool
	// CheckCurrent fails once a later attempt has begun.
	CheckCurrent func() error
}

// Open checks the rank's file against a record, and cuts it back to that. Rank 0 does the
// same for the files of ranks that the attempt does not have. It returns the record with
// the checksums of all those.
func (f *File) Open(t Takeover, saved rundir.Output) (rundir.Output, error) {
	dir := filepath.Join(t.Dir, rundir.OutputDir)
	if err := durable.MkdirAll(t.Disk, dir, make(map[string]bool)); err != nil {
		return saved, err
	}
	found, err := Ranks(t.Disk, t.Dir, f.Name)
	if err != nil {
		return saved, err
	}
	ranks := map[int]bool{t.Rank: true}
	for rank := range saved.Sizes {
		found = append(found, rank)
	}
	for _, rank := range found {
		if t.Rank == 0 && rank >= t.World {
			ranks[rank] = true
		}
	}

	extents := make(map[int]rundir.Extent)
	for rank := range ranks {
		path := rundir.OutputPath(t.Dir, f.Name, rank)
		file, e, err := t.take(path, saved.Extent(rank))
		if err != nil {
			return saved, err
		}
		extents[rank] = e
		if rank == t.Rank {
			f.start(t.Disk, path, file, e)
		} else if err := file.Close(); err != nil {
			return saved, err
		}
	}
	saved.Name = f.Name
	nfs.Announce(t.Disk, dir)
	return saved.With(extents), durable.SyncDir(t.Disk, dir)
}

// Ranks returns those of any attempt that have a file in the run at dir.
func Ranks(disk afero.Fs, dir, name string) (found []int, err error) {
	entries, err := nfs.ReadDir(disk, filepath.Join(dir, rundir.OutputDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if rank, ok := rundir.OutputRank(name, e.Name()); ok {
			found = append(found, rank)
		}
	}
	return found, err
}

// take returns a file that durably ends with the extent.
func (t Takeover) take(path string, want rundir.Extent) (afero.File, rundir.Extent, error) {
	if !t.InPlace {
		file, got, err := t.replace(path, want)
		// A disk without room for the copy must not keep the run from going on.
		if !errors.Is(durable.MarkFull(err), durable.ErrFull) {
			return file, got, err
		}
	}
	got, err := read(t.Disk, path, want, io.Discard)
	if err != nil {
		return nil, got, err
	}
	file, err := t.Disk.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, got, err
	}
	if err = t.CheckCurrent(); err == nil {
		err = cmp.Or(file.Truncate(want.Size), file.Sync())
	}
	if err != nil {
		return nil, got, errors.Join(err, file.Close())
	}
	return file, got, nil
}

// replace cannot undo the work of a later attempt. If that begins before the last check,
// the check fails. If after, it removes the copy before it makes its own.
func (t Takeover) replace(path string, want rundir.Extent) (afero.File, rundir.Extent, error) {
	dir, prefix := filepath.Dir(path), "."+filepath.Base(path)+"."
	entries, err := nfs.ReadDir(t.Disk, dir)
	if err := cmp.Or(err, t.CheckCurrent()); err != nil {
		return nil, want, err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			_ = t.Disk.Remove(filepath.Join(dir, e.Name()))
		}
	}
	temp := filepath.Join(dir, prefix+rand.Text())
	file, err := t.Disk.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, want, err
	}
	got, err := read(t.Disk, path, want, file)
	if err == nil {
		err = cmp.Or(file.Sync(), t.CheckCurrent())
	}
	if err == nil {
		err = t.Disk.Rename(temp, path)
	}
	if err != nil {
		_, _ = file.Close(), t.Disk.Remove(temp)
		return nil, want, err
	}
	return file, got, nil
}

// Verify checks that the file at path begins with an extent.
func Verify(path string, want rundir.Extent) error {
	_, err := read(afero.NewOsFs(), path, want, io.Discard)
	return err
}

// read copies an extent of a file to w, and returns it with its checksum.
func read(disk afero.Fs, path string, want rundir.Extent, w io.Writer) (rundir.Extent, error) {
	got := rundir.EmptyExtent()
	nfs.Revalidate(disk, path)
	file, err := nfs.Open(disk, path)
	if err == nil {
		defer file.Close()
		_, err = io.CopyBuffer(io.MultiWriter(w, got), io.LimitReader(file, want.Size), make([]byte, min(want.Size+1, 1<<20)))
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
	case got.Size < want.Size:
		err = fmt.Errorf("%s: %w: it has %d bytes, but the steps that are done wrote %d: put it back, or roll back; all ranks of all attempts need the same folder",
			path, checkedjson.ErrDamaged, got.Size, want.Size)
	case want.Sum != 0 && got.Sum != want.Sum:
		err = fmt.Errorf("%s: %w: its first %d bytes fail their checksum: put it back, or roll back to before the damage", path, checkedjson.ErrDamaged, want.Size)
	default:
		err = nil
	}
	return *got, err
}
