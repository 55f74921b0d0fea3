package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/nfs"
)

// Dir returns the Backend for a folder of the operating system. The folder is
// created by the first write, so reading leaves no trace. Several processes
// may share it, also on several machines over NFS: each sees a write as soon as it
// has returned.
//
// Create needs hard links or, on Linux, a file system of the kernel's own such as exFAT. On a
// mounted bucket it fails with [errors.ErrUnsupported], and so does opening a run.
func Dir(path string) (Backend, error) {
	if path == "" {
		return nil, errors.New("storage: the folder's path is empty")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("storage: %w", err)
	}
	nfs.RevalidateAll(afero.NewOsFs(), root)
	info, err := os.Stat(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("storage: %w", err)
	}
	if err == nil && !info.IsDir() {
		return nil, fmt.Errorf("storage: %s is a file, not a folder", path)
	}
	return osFolder(root), nil
}

// CheckCreate fails if the folder is a mount on which Create can never work. A run calls it as it opens.
func (f *folder) CheckCreate(ctx context.Context) error {
	if _, onOS := f.fs.(*afero.OsFs); !onOS || !onFUSE(f.root) {
		return nil
	}
	path := filepath.Join(f.root, ".probe-"+rand.Text())
	defer os.Remove(path)
	err := f.makeDirFor(path)
	if err == nil {
		err = f.commit(ctx, path, func(io.Writer) error { return nil }, staged.create)
	}
	if errors.Is(err, errNoCreate) {
		return fmt.Errorf("%s cannot hold a run: %w", f.root, err)
	}
	return nil // Any other fault may pass, or shows at the first write.
}

// WriteFile calls write and puts what it wrote at path, atomically and
// durably. If write fails or panics, or the process dies, path is unchanged.
// Several processes may write one path at once: the last to finish wins, whole.
//
// The folder must exist. A file that is replaced keeps its permissions. A
// killed process can leave a temporary file in the folder, whose name is the
// file's, with a dot before it and digits after.
func WriteFile(path string, write func(io.Writer) error) error {
	return writeError(path, osFolder(filepath.Dir(path)).commit(context.Background(), path, write, staged.replace))
}

func osFolder(root string) *folder {
	return &folder{fs: afero.NewOsFs(), root: root, stage: stageOS, link: link}
}

// hardLink is replaced by tests.
var hardLink = os.Link

// link fails with errors.ErrUnsupported where there are no hard links, for which Linux says EPERM.
func link(from, to string) error {
	err := hardLink(from, to)
	if errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w: %s", errors.ErrUnsupported, err.Error())
	}
	return err
}

var errNoCreate = fmt.Errorf("%w: the file system has no hard links, and no other safe way to create a file only once, "+
	"so two jobs could overwrite each other's checkpoints: use a folder on another file system or, for a mounted bucket, the bucket's URL as the store", errors.ErrUnsupported)

type osStaged struct {
	*renameio.PendingFile
	dest string
	size int64
}

func stageOS(path string) (staged, error) {
	f, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)),
		renameio.WithPermissions(0o666),
		renameio.WithExistingPermissions())
	if err != nil {
		return nil, err
	}
	return &osStaged{PendingFile: f, dest: path}, nil
}

// writeBehind is how many bytes are written before the kernel is asked to flush them. The disk then
// works during the copy, and not only in the final sync.
const writeBehind = 16 << 20

func (s *osStaged) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, writeBehind) {
		unsent := s.size - s.size%writeBehind
		n, err := s.PendingFile.Write(chunk)
		written, s.size = written+n, s.size+int64(n)
		if err == nil && s.size >= unsent+writeBehind {
			err = durable.StartWriting(s.File, unsent, writeBehind)
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *osStaged) replace() error { return s.CloseAtomicallyReplace() }

// create prefers a hard link, because NFS has no rename that refuses to replace a file.
func (s *osStaged) create() error {
	if err := s.Sync(); err != nil {
		return err
	}
	err := link(s.Name(), s.dest)
	if errors.Is(err, errors.ErrUnsupported) {
		err = renameIfAbsent(s.Name(), s.dest)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return errNoCreate
	}
	if errors.Is(err, fs.ErrExist) && s.linked() {
		return nil // NFS repeated a request whose answer was lost.
	}
	return err
}

func (s *osStaged) linked() bool {
	ours, err := s.Stat()
	if err != nil {
		return false
	}
	theirs, err := os.Stat(s.dest)
	return err == nil && os.SameFile(ours, theirs)
}

func (s *osStaged) discard() { _ = s.Cleanup() }
