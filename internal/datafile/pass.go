package datafile

import (
	"context"
	"io"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Pass works something out from all the bytes of each of some files, and keeps that as a
// note in the cache, so that a file which has not been touched is not read again.
type Pass struct {
	// Doing says in a log what the pass is for.
	Doing string
	Files []*File
	// Rule names all that a file's note depends on besides the file. If it is nil, or
	// returns "", the note is not kept.
	Rule func(i int) string
	// Read makes the note of a file. It tells count of the file's bytes as it passes them.
	Read func(ctx context.Context, i int, count func(int64)) (note []byte, err error)
	// Take is given each note, whether made or found.
	Take func(i int, note []byte) error
	// Unasked is set if no call of the user's waits for the pass. It then reports to the
	// Logger alone, and reads few files at once.
	Unasked bool
}

// Readers is how many files or parts of files a pass reads at once.
func Readers() int { return max(runtime.GOMAXPROCS(0), 4) }

// Run makes a pass. Ranks that have one cache share the work: each first reads the
// files that no other has begun, and only then waits for the rest.
func (g *Group) Run(ctx context.Context, p Pass) error {
	r := &runningPass{Pass: p, group: g, taken: make([]bool, len(p.Files)), logged: time.Now()}
	for _, step := range []func(context.Context, int) ([]byte, error){
		r.fromCache,
		func(ctx context.Context, i int) ([]byte, error) { return r.read(ctx, i, 0) },
		func(ctx context.Context, i int) ([]byte, error) { return r.read(ctx, i, maxLockWait) },
	} {
		if err := r.each(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

type runningPass struct {
	Pass
	group *Group
	taken []bool

	mu          sync.Mutex
	done, total int64
	logged      time.Time
}

// each calls step for the files that have no note yet. It returns nil for one that it leaves.
func (r *runningPass) each(ctx context.Context, step func(context.Context, int) ([]byte, error)) error {
	work, stepCtx := errgroup.WithContext(ctx)
	if work.SetLimit(Readers()); r.Unasked {
		work.SetLimit(2)
	}
	for i := range r.Files {
		if r.taken[i] || stepCtx.Err() != nil {
			continue
		}
		work.Go(func() error {
			note, err := step(stepCtx, i)
			if r.taken[i] = note != nil; err != nil || note == nil {
				return err
			}
			return r.Take(i, note)
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r *runningPass) entry(i int) *noteEntry {
	if r.Rule == nil {
		return nil
	}
	return r.Files[i].entry(r.Rule(i))
}

func (r *runningPass) fromCache(_ context.Context, i int) ([]byte, error) {
	note := r.entry(i).load()
	if note == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.total += r.Files[i].Size
	}
	return note, nil
}

// read returns nil if another process is at the file, and there is no patience.
func (r *runningPass) read(ctx context.Context, i int, patience time.Duration) (note []byte, err error) {
	f, entry := r.Files[i], r.entry(i)
	unlock, locked := entry.lock(ctx, patience)
	defer unlock()
	if !locked && patience == 0 {
		return nil, nil
	}
	left := f.Size
	count := func(n int64) {
		r.mu.Lock()
		defer r.mu.Unlock()
		n = min(n, left)
		left -= n
		r.advance(n)
	}
	if note = entry.load(); note == nil {
		f.outlastTick()
		if note, err = r.Read(ctx, i, count); err != nil {
			return nil, err
		}
		if note == nil {
			note = []byte{}
		}
		entry.store(note)
	}
	count(f.Size)
	return note, nil
}

func (r *runningPass) advance(n int64) {
	switch r.done += n; {
	case n == 0:
	case r.group.Progress != nil && !r.Unasked:
		r.group.Progress(r.done, r.total)
	case time.Since(r.logged) > 10*time.Second:
		r.logged = time.Now()
		r.group.Logger.Info(r.Doing+", which is needed only once", "percent", 100*r.done/r.total, "bytes", r.total)
	}
}

// tick is the resolution of the times that Linux gives files, at worst.
const tick = 10 * time.Millisecond

// outlastTick waits until a write would give the file other times than it has. One before that
// would change its content, but not the stamp under which its note is kept.
func (f *File) outlastTick() {
	if ns, err := strconv.ParseInt(f.stamp().ctime, 10, 64); err == nil {
		if age := time.Since(time.Unix(0, ns)); age >= 0 && age < tick {
			time.Sleep(tick - age)
		}
	}
}

// Counting returns a reader that tells count of the bytes that it gives.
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

// Note makes a pass over one file, when that is first needed.
func (f *File) Note(ctx context.Context, doing, rule string, read func(context.Context) ([]byte, error)) (note []byte, err error) {
	err = f.group.Run(ctx, Pass{
		Doing: doing, Files: []*File{f}, Unasked: true,
		Rule: func(int) string { return rule },
		Read: func(ctx context.Context, _ int, _ func(int64)) ([]byte, error) { return read(ctx) },
		Take: func(_ int, found []byte) error { note = found; return nil },
	})
	return note, err
}
