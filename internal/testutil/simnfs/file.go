package simnfs

import (
	"io/fs"
	"path"
	"syscall"

	"github.com/spf13/afero"
	"github.com/spf13/afero/mem"
)

// A file is an open file or folder.
type file struct {
	afero.File
	client    *Client
	node      *node
	name      string
	wasLinked bool // when it was opened
	closed    bool
}

// use runs op unless the file has been removed since it was opened.
func (f *file) use(op func() (int, error)) (int, error) {
	f.client.server.mu.Lock()
	defer f.client.server.mu.Unlock()
	if f.wasLinked && f.node.links == 0 {
		return 0, &fs.PathError{Op: "use", Path: f.name, Err: syscall.ESTALE}
	}
	return op()
}

func (f *file) Name() string { return f.name }

func (f *file) Stat() (fs.FileInfo, error) { return f.node.info(path.Base(f.name)), nil }

func (f *file) Read(p []byte) (int, error) {
	return f.use(func() (int, error) { return f.File.Read(p) })
}

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	return f.use(func() (int, error) { return f.File.ReadAt(p, off) })
}

func (f *file) Write(p []byte) (int, error) {
	return f.use(func() (int, error) { return f.File.Write(p) })
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	return f.use(func() (int, error) { return f.File.WriteAt(p, off) })
}

// Readdir returns all entries at once.
func (f *file) Readdir(int) (infos []fs.FileInfo, err error) {
	_, err = f.use(func() (int, error) {
		for name, n := range f.node.entries {
			infos = append(infos, n.info(name))
		}
		return 0, nil
	})
	return infos, err
}

func (f *file) Readdirnames(n int) (names []string, err error) {
	infos, err := f.Readdir(n)
	for _, info := range infos {
		names = append(names, info.Name())
	}
	return names, err
}

func (f *file) Close() error {
	c := f.client
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	c.open[f.node]--
	if e, ok := c.hidden[f.node]; ok && c.open[f.node] == 0 {
		delete(c.hidden, f.node)
		if c.revalidate(e.dir) == nil {
			c.set(e, nil)
		}
	}
	return f.File.Close()
}

type namedInfo struct {
	fs.FileInfo
	name string
}

func (i namedInfo) Name() string { return i.name }

func (n *node) info(name string) fs.FileInfo { return namedInfo{mem.GetFileInfo(n.data), name} }
