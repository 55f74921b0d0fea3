package dataset

import (
	"bufio"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/datafile"
)

// partSize is how much of a splittable file one goroutine indexes. Tests lower it.
var partSize int64 = 32 << 20

// An indexer finds the records of a set's files.
type indexer struct {
	group *datafile.Group
	cache *indexCache
	// turns bounds the parts that are read at once.
	turns chan struct{}

	mu          sync.Mutex
	done, total int64
	logged      time.Time
}

// indexAll returns the offsets of each file's records, from the cache if they are there.
//
// Ranks that start together share the work: each first indexes the files that no
// other has begun, and only then waits for the rest.
func indexAll(ctx context.Context, g *datafile.Group, files []*recordFile) ([]*offsets, error) {
	x := &indexer{group: g, cache: &indexCache{group: g}, turns: make(chan struct{}, max(runtime.GOMAXPROCS(0), 4)), logged: time.Now()}
	indexes := make([]*offsets, len(files))
	for _, index := range []func(context.Context, *recordFile) (*offsets, error){
		x.fromCache,
		func(ctx context.Context, f *recordFile) (*offsets, error) { return x.index(ctx, f, 0) },
		func(ctx context.Context, f *recordFile) (*offsets, error) { return x.index(ctx, f, maxLockWait) },
	} {
		work, ctx := errgroup.WithContext(ctx)
		work.SetLimit(cap(x.turns))
		for i, f := range files {
			if indexes[i] == nil {
				work.Go(func() (err error) {
					indexes[i], err = index(ctx, f)
					return err
				})
			}
		}
		if err := work.Wait(); err != nil {
			return nil, err
		}
	}
	return indexes, nil
}

func (x *indexer) fromCache(ctx context.Context, f *recordFile) (*offsets, error) {
	if err := f.settled(ctx); err != nil {
		return nil, err
	}
	index := x.cache.entry(f).load()
	if index == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.total += f.Size - f.start
	}
	return index, ctx.Err()
}

// index returns nil if another process is indexing the file, and there is no patience.
func (x *indexer) index(ctx context.Context, f *recordFile, patience time.Duration) (*offsets, error) {
	entry := x.cache.entry(f)
	unlock, locked := entry.lock(ctx, patience)
	defer unlock()
	if !locked && patience == 0 {
		return nil, ctx.Err()
	}
	if index := entry.load(); index != nil {
		x.advance(f.Size - f.start)
		return index, nil
	}

	size := max(f.Size-f.start, 1)
	if f.splittable {
		size = min(size, partSize)
	}
	parts := make([]offsets, (f.Size-f.start+size-1)/size)
	work, partCtx := errgroup.WithContext(ctx)
	for i := range parts {
		x.turns <- struct{}{}
		work.Go(func() error {
			defer func() { <-x.turns }()
			from := f.start + int64(i)*size
			return x.scan(partCtx, f, from, min(from+size, f.Size), &parts[i])
		})
	}
	if err := work.Wait(); err != nil {
		return nil, err
	}
	index := joinOffsets(parts)
	entry.store(index)
	return index, nil
}

// scan finds the records that start from one offset up to another.
func (x *indexer) scan(ctx context.Context, f *recordFile, from, to int64, found *offsets) error {
	base := max(from-1, f.start) // A record starts at from if a line ends just before.
	unreported := to - from
	in := f.input(countingReader{f.Reader(ctx, base), func(n int64) {
		n = min(n, unreported)
		unreported -= n
		x.advance(n)
	}}, base)
	defer func() { x.advance(unreported) }()
	for err := bufio.ErrBufferFull; base < from && errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = in.ReadSlice(f.text.eol)
		if in.count(part); in.offset >= to {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
	for next := f.frame(in); ; {
		_, err := next()
		offset := in.at.offset
		switch {
		case isEnd(err), err == nil && offset >= to:
			return nil
		case err != nil && base == f.start:
			return f.blame(place{offset, in.at.line}, err)
		case err != nil:
			return f.blame(place{offset: offset}, err)
		}
		found.add(offset)
	}
}

type countingReader struct {
	io.Reader
	count func(int64)
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count(int64(n))
	return n, err
}

func (x *indexer) advance(n int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch x.done += n; {
	case n == 0:
	case x.group.Progress != nil:
		x.group.Progress(x.done, x.total)
	case time.Since(x.logged) > 10*time.Second:
		x.logged = time.Now()
		x.group.Logger.Info("indexing the data, which is needed only once", "percent", 100*x.done/x.total, "bytes", x.total)
	}
}
