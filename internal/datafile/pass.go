package datafile

import (
	"context"
	"io"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/datafile/diskcache"
)

// A Pass reads some files in full to compute a result for each, such as an index or a hash. Results are
// cached on disk, so a file is read again only if its stamp has changed.
type Pass struct {
	// Purpose describes the pass in log messages.
	Purpose string
	Files   []*File
	// Key covers everything that a file's result depends on, besides the file. If it returns "", the
	// result is not cached.
	Key func(i int) string
	// Read computes a file's result. It reports the bytes that it reads to count.
	Read func(ctx context.Context, i int, count func(int64)) (result []byte, err error)
	// Use is given each result, whether computed or cached.
	Use func(i int, result []byte) error
	// Background is set if the user is not waiting for the pass. Progress then goes to the Logger alone,
	// and few files are read at once.
	Background bool
}

// Readers is how many files or parts of files a pass reads at once.
func Readers() int { return max(runtime.GOMAXPROCS(0), 4) }

// Run makes a pass. Ranks with the same CacheDir share the work: each first reads the files that no
// other rank has locked, and only then waits for the rest.
func (g *Group) Run(ctx context.Context, p Pass) error {
	r := &runningPass{Pass: p, group: g, finished: make([]bool, len(p.Files)), logged: time.Now()}
	for _, step := range []func(context.Context, int) ([]byte, error){
		r.fromCache,
		func(ctx context.Context, i int) ([]byte, error) { return r.read(ctx, i, false) },
		func(ctx context.Context, i int) ([]byte, error) { return r.read(ctx, i, true) },
	} {
		if err := r.each(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

type runningPass struct {
	Pass
	group    *Group
	finished []bool

	mu          sync.Mutex
	done, total int64
	logged      time.Time
}

// each calls step for the unfinished files. A step returns a nil result to leave its file unfinished.
func (r *runningPass) each(ctx context.Context, step func(context.Context, int) ([]byte, error)) error {
	work, stepCtx := errgroup.WithContext(ctx)
	work.SetLimit(Readers())
	if r.Background {
		work.SetLimit(2)
	}
	for i := range r.Files {
		if r.finished[i] || stepCtx.Err() != nil {
			continue
		}
		work.Go(func() error {
			result, err := step(stepCtx, i)
			if err != nil || result == nil {
				return err
			}
			r.finished[i] = true
			return r.Use(i, result)
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r *runningPass) entry(i int) *diskcache.Entry {
	return r.Files[i].entry(r.Key(i))
}

func (r *runningPass) load(i int) []byte {
	if entry := r.entry(i); entry != nil {
		return entry.Load()
	}
	return nil
}

func (r *runningPass) fromCache(_ context.Context, i int) ([]byte, error) {
	result := r.load(i)
	if result == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.total += r.Files[i].Size
	}
	return result, nil
}

// read returns nil if wait is not set and another process has claimed the file's cache entry.
func (r *runningPass) read(ctx context.Context, i int, wait bool) (result []byte, err error) {
	f, entry := r.Files[i], r.entry(i)
	var claim diskcache.Claim
	switch {
	case entry != nil && wait:
		claim = entry.Claim(ctx, maxLockWait)
	case entry != nil:
		var free bool
		if claim, free = entry.TryClaim(ctx); !free {
			return nil, nil
		}
	}
	defer claim.Release()
	left := f.Size
	count := func(n int64) {
		r.mu.Lock()
		defer r.mu.Unlock()
		n = min(n, left)
		left -= n
		r.advance(n)
	}
	result = r.load(i)
	if result == nil {
		f.waitForNextTick()
		if result, err = r.Read(ctx, i, count); err != nil {
			return nil, err
		}
		if result == nil {
			result = []byte{}
		}
		claim.Store(ctx, result)
	}
	count(f.Size)
	return result, nil
}

func (r *runningPass) advance(n int64) {
	r.done += n
	switch {
	case n == 0:
	case r.group.Progress != nil && !r.Background:
		r.group.Progress(r.done, r.total)
	case time.Since(r.logged) > 10*time.Second:
		r.logged = time.Now()
		r.group.Logger.Info(r.Purpose+", which is needed only once", "percent", 100*r.done/r.total, "bytes", r.total)
	}
}

// tick is the coarsest resolution of file times on Linux.
const tick = 10 * time.Millisecond

// waitForNextTick waits until a write would change the file's times. An earlier write would change the
// content, but not the stamp under which the result is cached.
func (f *File) waitForNextTick() {
	if ns, err := strconv.ParseInt(f.stamp().ctime, 10, 64); err == nil {
		if age := time.Since(time.Unix(0, ns)); age >= 0 && age < tick {
			time.Sleep(tick - age)
		}
	}
}

// Counting returns a reader that calls count with the size of each read.
func Counting(r io.Reader, count func(int64)) io.Reader { return countingReader{r, count} }

type countingReader struct {
	io.Reader
	count func(int64)
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count(int64(n))
	return n, err
}

// Cached is a background [Pass] over one file.
func (f *File) Cached(ctx context.Context, purpose, key string, read func(context.Context) ([]byte, error)) (result []byte, err error) {
	err = f.group.Run(ctx, Pass{
		Purpose: purpose, Files: []*File{f}, Background: true,
		Key:  func(int) string { return key },
		Read: func(ctx context.Context, _ int, _ func(int64)) ([]byte, error) { return read(ctx) },
		Use:  func(_ int, found []byte) error { result = found; return nil },
	})
	return result, err
}
