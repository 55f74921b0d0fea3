// Package datafile finds and reads the files of a data set, wherever they are. It
// knows no format.
package datafile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/datafile/diskcache"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// Options are dataset.Options, which documents them.
type Options struct {
	More        []string
	Split       string
	FS          afero.Fs
	Storage     storage.Backend
	Stream      bool
	MaxRecord   int64
	CacheDir    string
	CacheBytes  int64
	MemoryBytes int64
	Progress    func(done, total int64)
	Logger      *slog.Logger
}

// ErrClosed is the cause of a read that fails because its group is closed.
var ErrClosed = errors.New("the data set is closed")

// A Group is the files of one data set. It is safe for concurrent use.
type Group struct {
	// Options has its defaults filled in. CacheBytes stays 0 if the cap is not set there.
	Options
	store   store
	handles *handles
	disk    *diskcache.Cache
	// These are nil unless the files are remote.
	cache *blockCache
	gate  *gate

	// ctx ends with Close, which then waits for the reads that their callers have abandoned.
	ctx     context.Context
	cancel  context.CancelFunc
	reading sync.WaitGroup

	// included are the files that the data set's identity covers. The list is fixed once the set is
	// open.
	included    []*File
	pointsApart func() int64 // in its gzip files

	mu    sync.Mutex
	files []*File
}

// NewGroup returns a group without files.
func NewGroup(opts Options) (*Group, error) {
	switch {
	case opts.FS != nil && opts.Storage != nil:
		return nil, errors.New("set FS or Storage, not both")
	case min(opts.MaxRecord, opts.CacheBytes, opts.MemoryBytes) < 0:
		return nil, fmt.Errorf("MaxRecord (%d), CacheBytes (%d) and MemoryBytes (%d) cannot be negative", opts.MaxRecord, opts.CacheBytes, opts.MemoryBytes)
	}
	opts.Split = splitName(opts.Split)
	opts.MaxRecord = min(cmp.Or(opts.MaxRecord, 256<<20), 1<<50)
	opts.MemoryBytes = cmp.Or(opts.MemoryBytes, 256<<20)
	opts.CacheDir, opts.Logger = cmp.Or(opts.CacheDir, defaultCacheDir()), cmp.Or(opts.Logger, slog.Default())
	limit, err := cacheLimit(opts.CacheBytes)
	if err != nil {
		return nil, err
	}

	g := &Group{Options: opts, store: fileSystem{cmp.Or(opts.FS, afero.NewOsFs())}, handles: localHandles()}
	g.disk, g.pointsApart = diskcache.New(opts.CacheDir, limit, opts.Logger), sync.OnceValue(g.seekEvery)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if opts.Storage != nil {
		g.useRemote(opts.Storage)
	}
	return g, nil
}

func (g *Group) useRemote(s store) {
	g.store, g.handles, g.cache = s, remoteHandles(), newBlockCache(g.disk)
	g.gate = newGate()
	g.ctx = guard.OnRetry(g.ctx, g.gate.slowDown)
}

func defaultCacheDir() string {
	if dir := os.Getenv("CAIRN_CACHE_DIR"); dir != "" {
		return dir
	}
	if dir, err := os.UserCacheDir(); err == nil {
		return filepath.Join(dir, "cairn")
	}
	return filepath.Join(os.TempDir(), fmt.Sprint("cairn-", os.Geteuid()))
}

// cacheLimit returns 0 if the user has set no cap.
func cacheLimit(option int64) (int64, error) {
	text := os.Getenv("CAIRN_CACHE_SIZE")
	if option != 0 || text == "" {
		return option, nil
	}
	limit, err := humanize.ParseBytes(text)
	if err != nil || limit == 0 {
		return 0, fmt.Errorf("CAIRN_CACHE_SIZE is %q: it must be a size above zero, such as 100GiB", text)
	}
	return int64(min(limit, 1<<60)), nil
}

// parallelOpens hides the latency of remote files.
const parallelOpens = 16

// Each calls open for the numbers from 0 to n-1, on several goroutines, until a call fails. It returns
// the error with the lowest number.
func Each(n int, open func(i int) error) error {
	errs := make([]error, n)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(parallelOpens, n) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				if errs[i] = open(int(i)); errs[i] != nil {
					next.Store(int64(n))
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

// OpenAll opens files concurrently, and includes them in the identity. It passes each file to inspect
// while the file is likely still open.
func (g *Group) OpenAll(ctx context.Context, paths []string, inspect func(i int, f *File) error) error {
	files := make([]*File, len(paths))
	err := Each(len(paths), func(i int) (err error) {
		if files[i], err = g.Open(ctx, paths[i], len(paths)); err != nil {
			return err
		}
		return inspect(i, files[i])
	})
	if err == nil {
		g.Include(files...)
	}
	return err
}

// Open opens a file and takes its Digest. The more files it is among, the less of it is read.
func (g *Group) Open(ctx context.Context, path string, among int) (*File, error) {
	f := g.add(path)
	if err := f.readUncached(ctx, nil, 0); err != nil {
		return nil, err
	}
	if g.cache != nil {
		if err := g.cache.bindToStart(ctx, f); err != nil {
			return nil, err
		}
	}
	return f, f.takeDigest(ctx, among)
}

// Stat is Open for sets of very many files. It reads nothing, so the file has no Digest.
func (g *Group) Stat(ctx context.Context, path string) (*File, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stamp, err := g.stat(ctx, path)
	if err != nil {
		return nil, err
	}
	f := g.add(path)
	f.setStamp(stamp)
	return f, nil
}

func (g *Group) add(path string) *File {
	f := &File{Name: g.Name(path), Path: path, group: g}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.files = append(g.files, f)
	return f
}

// Close closes the files. It may be called again.
func (g *Group) Close() (err error) {
	g.mu.Lock()
	g.cancel()
	files := g.files
	g.files = nil
	g.mu.Unlock()
	g.reading.Wait()
	for _, f := range files {
		f.mu.Lock()
		err = errors.Join(err, f.closeHandle())
		f.mu.Unlock()
	}
	g.handles.forget(g)
	if g.cache != nil {
		g.cache.close(files)
	}
	return err
}

// inBackground starts a read that Close waits for. It reports false if it is too late for that.
func (g *Group) inBackground(read func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.reading.Go(read)
	return true
}

// interruptibly returns when read does, or when ctx ends. In the second case read is still running.
func (g *Group) interruptibly(ctx context.Context, read func() error) error {
	result := make(chan error, 1)
	if !g.inBackground(func() { result <- read() }) {
		return ErrClosed
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
