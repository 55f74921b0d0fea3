// Package simnfs is a model of an NFS server and of the caches of Linux's client, for tests.
//
// A client remembers what each name stands for, or that it is absent, until it opens or
// changes the name's folder. Nothing expires, so code that would wait a minute on NFS waits
// for ever here. When another client removes or replaces a file, a handle that was open fails
// with ESTALE, and a remembered name still opens the old content. A file that is removed
// while its own client has it open becomes .nfsXXXX until it is closed.
//
// It has no locks, no timestamps and no cache of file contents.
package simnfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/afero"
	"github.com/spf13/afero/mem"
)

// A Server holds the files. It and its clients are safe for concurrent use.
type Server struct {
	mu      sync.Mutex
	root    *node
	renamed int // counts the .nfsXXXX names
}

type node struct {
	data    *mem.FileData
	entries map[string]*node // nil for a file
	change  int              // a folder's change attribute
	links   int
}

func newDir() *node { return &node{data: mem.CreateDir(""), entries: make(map[string]*node)} }

// New returns a server without files.
func New() *Server {
	root := newDir()
	root.links++
	return &Server{root: root}
}

// A Client is one machine's mount of a server.
type Client struct {
	server *Server
	caches map[*node]*cache
	open   map[*node]int
	hidden map[*node]entry // the .nfsXXXX names
}

var _ afero.Fs = (*Client)(nil)

// A cache is what a client remembers of a folder. An absent name is nil.
type cache struct {
	change int
	names  map[string]*node
}

// An entry is a name in a folder, and the node that a client takes it for.
type entry struct {
	dir  *node
	name string
	node *node
}

// Mount returns a client with empty caches.
func (s *Server) Mount() *Client {
	return &Client{s, make(map[*node]*cache), make(map[*node]int), make(map[*node]entry)}
}

// revalidate asks the server about a folder, and forgets its names if it has changed.
func (c *Client) revalidate(dir *node) error {
	if dir.links == 0 {
		return syscall.ESTALE
	}
	if old := c.caches[dir]; old == nil || old.change != dir.change {
		c.caches[dir] = &cache{dir.change, make(map[string]*node)}
	}
	return nil
}

func (c *Client) lookup(dir *node, name string, askServer bool) (*node, error) {
	if c.caches[dir] == nil {
		c.caches[dir] = &cache{dir.change, make(map[string]*node)}
	}
	names := c.caches[dir].names
	if n, ok := names[name]; ok && !askServer {
		return n, nil
	}
	if dir.links == 0 {
		return nil, syscall.ESTALE
	}
	names[name] = dir.entries[name]
	return names[name], nil
}

func (c *Client) walk(name string, askServer bool) (e entry, err error) {
	e.node = c.server.root
	for _, base := range strings.FieldsFunc(path.Clean("/"+name), func(r rune) bool { return r == '/' }) {
		switch {
		case e.node == nil:
			return e, syscall.ENOENT
		case e.node.entries == nil:
			return e, syscall.ENOTDIR
		}
		e.dir, e.name = e.node, base
		if e.node, err = c.lookup(e.dir, base, askServer); err != nil {
			return e, err
		}
	}
	return e, nil
}

// do runs an operation on the entries of some paths. As Linux does, it tries once more after
// ESTALE, and asks the server for each name.
func (c *Client) do(op string, run func(...entry) error, names ...string) error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	try := func(askServer bool) (err error) {
		entries := make([]entry, len(names))
		for i, name := range names {
			if entries[i], err = c.walk(name, askServer); err != nil {
				return err
			}
		}
		return run(entries...)
	}
	err := try(false)
	if errors.Is(err, syscall.ESTALE) {
		err = try(true)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: names[0], Err: err}
	}
	return nil
}

// current returns what an entry stands for on the server.
func (c *Client) current(e entry) (*node, error) {
	if e.dir == nil {
		return e.node, nil
	}
	return e.dir.entries[e.name], c.revalidate(e.dir)
}

// set changes an entry of a revalidated folder. A nil node removes it.
func (c *Client) set(e entry, n *node) {
	if old := e.dir.entries[e.name]; old != nil {
		old.links--
	}
	delete(e.dir.entries, e.name)
	if n != nil {
		e.dir.entries[e.name] = n
		n.links++
	}
	e.dir.change++
	c.caches[e.dir].change, c.caches[e.dir].names[e.name] = e.dir.change, n
}

// add makes a new entry.
func (c *Client) add(e entry, n *node) error {
	old, err := c.current(e)
	if err == nil && old != nil {
		err = syscall.EEXIST
	}
	if err == nil {
		c.set(e, n)
	}
	return err
}

// release prepares the removal of the node that an entry has on the server.
func (c *Client) release(e entry, n *node) error {
	_, isHidden := c.hidden[n]
	switch {
	case n == nil:
	case len(n.entries) > 0:
		return syscall.ENOTEMPTY
	case isHidden:
		return syscall.EBUSY
	case n.entries == nil && c.open[n] > 0:
		c.server.renamed++
		c.hidden[n] = entry{e.dir, fmt.Sprintf(".nfs%04d", c.server.renamed), n}
		c.set(c.hidden[n], n)
	}
	return nil
}

// existing returns the node of an entry that both the client and the server know.
func (c *Client) existing(e entry) (*node, error) {
	if e.node == nil {
		return nil, syscall.ENOENT
	}
	n, err := c.current(e)
	if err == nil && n == nil {
		err = syscall.ENOENT
	}
	return n, err
}

// OpenFile implements afero.Fs.
func (c *Client) OpenFile(name string, flag int, _ fs.FileMode) (f afero.File, err error) {
	err = c.do("open", func(at ...entry) (err error) {
		n := at[0].node
		if flag&os.O_CREATE != 0 && (n == nil || flag&os.O_EXCL != 0) {
			err = c.add(at[0], &node{data: mem.CreateFile("")})
			if errors.Is(err, fs.ErrExist) && flag&os.O_EXCL == 0 {
				err = nil
			}
			n = at[0].dir.entries[at[0].name]
		}
		switch {
		case err != nil:
			return err
		case n == nil:
			return syscall.ENOENT
		case n.entries != nil:
			err = c.revalidate(n)
		case flag&os.O_TRUNC != 0:
			err = mem.NewFileHandle(n.data).Truncate(0)
		}
		if err == nil {
			c.open[n]++
			f = &file{File: mem.NewFileHandle(n.data), client: c, node: n, name: name, wasLinked: n.links > 0}
		}
		return err
	}, name)
	return f, err
}

// Stat implements afero.Fs. It revalidates nothing.
func (c *Client) Stat(name string) (info fs.FileInfo, err error) {
	err = c.do("stat", func(at ...entry) error {
		if at[0].node == nil {
			return syscall.ENOENT
		}
		info = at[0].node.info(at[0].name)
		return nil
	}, name)
	return info, err
}

// Mkdir implements afero.Fs.
func (c *Client) Mkdir(name string, _ fs.FileMode) error {
	return c.do("mkdir", func(at ...entry) error { return c.add(at[0], newDir()) }, name)
}

// MkdirAll implements afero.Fs.
func (c *Client) MkdirAll(name string, perm fs.FileMode) error {
	if _, err := c.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.MkdirAll(path.Dir(path.Clean("/"+name)), perm); err != nil {
		return err
	}
	if err := c.Mkdir(name, perm); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Link is like [os.Link].
func (c *Client) Link(from, to string) error {
	return c.do("link", func(at ...entry) error {
		switch {
		case at[0].node == nil:
			return syscall.ENOENT
		case at[0].node.links == 0:
			return syscall.ESTALE
		}
		return c.add(at[1], at[0].node)
	}, from, to)
}

// Rename implements afero.Fs.
func (c *Client) Rename(from, to string) error {
	return c.do("rename", func(at ...entry) error {
		n, err := c.existing(at[0])
		if err != nil {
			return err
		}
		old, err := c.current(at[1])
		if err == nil {
			err = c.release(at[1], old)
		}
		if err == nil {
			c.set(at[0], nil)
			c.set(at[1], n)
		}
		return err
	}, from, to)
}

// Remove implements afero.Fs.
func (c *Client) Remove(name string) error {
	return c.do("remove", func(at ...entry) error {
		n, err := c.existing(at[0])
		if err == nil {
			err = c.release(at[0], n)
		}
		if err == nil {
			c.set(at[0], nil)
		}
		return err
	}, name)
}

// RemoveAll implements afero.Fs. Like [os.RemoveAll], it removes all that it can.
func (c *Client) RemoveAll(name string) (err error) {
	children, _ := afero.ReadDir(c, name)
	for _, child := range children {
		err = errors.Join(err, c.RemoveAll(path.Join(name, child.Name())))
	}
	if failure := c.Remove(name); !errors.Is(failure, fs.ErrNotExist) {
		return errors.Join(err, failure)
	}
	return err
}

// Name implements afero.Fs.
func (*Client) Name() string { return "simnfs" }

// Open implements afero.Fs.
func (c *Client) Open(name string) (afero.File, error) { return c.OpenFile(name, os.O_RDONLY, 0) }

// Create implements afero.Fs.
func (c *Client) Create(name string) (afero.File, error) {
	return c.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// Chmod implements afero.Fs.
func (*Client) Chmod(string, fs.FileMode) error { return errors.ErrUnsupported }

// Chown implements afero.Fs.
func (*Client) Chown(string, int, int) error { return errors.ErrUnsupported }

// Chtimes implements afero.Fs.
func (*Client) Chtimes(string, time.Time, time.Time) error { return errors.ErrUnsupported }
