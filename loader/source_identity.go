package loader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
)

const (
	// Data of up to smallData bytes is hashed before the first batch, and larger data in the
	// background.
	smallData = 64 << 20
	// maxHashWait is how long, in all, states wait for the hashes. Without a file's hash, a
	// state can tell that the file is untouched, but not that a copy is the same.
	maxHashWait = 10 * time.Second
)

// An identity hashes and checks the data files behind a loader. It is safe for concurrent use.
type identity struct {
	sets []*datafile.Group
	ctx  context.Context // of the loader
	// latest is what batches carry: the files as they were when a hash last ended.
	latest atomic.Pointer[[]iterstate.File]
	// complete is set once latest has all hashes.
	complete atomic.Bool

	mu      sync.Mutex
	hashing chan struct{} // closed when the hash in the background has ended; nil before the first
	waited  time.Duration
}

func (id *identity) files() (files []iterstate.File) {
	for _, set := range id.sets {
		files = append(files, set.Files()...)
	}
	id.latest.Store(&files)
	return files
}

func (id *identity) unhashed() (bytes int64, remote bool) {
	for _, set := range id.sets {
		n, inStore := set.Unhashed()
		bytes, remote = bytes+n, remote || inStore && n > 0
	}
	return bytes, remote
}

// start begins to hash the remaining files, unless hashing is under way. It returns a channel
// that is closed when hashing ends.
func (id *identity) start() <-chan struct{} {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.hashing != nil && !guard.IsClosed(id.hashing) {
		return id.hashing
	}
	done := make(chan struct{})
	id.hashing = done
	if bytes, _ := id.unhashed(); bytes == 0 || id.ctx.Err() != nil {
		id.files()
		id.complete.Store(bytes == 0)
		close(done)
		return done
	}
	go func() {
		defer close(done)
		for _, set := range id.sets {
			_ = set.Hash(id.ctx) // Reading a sample reports the same fault, and the next state tries again.
		}
		id.files()
	}()
	return done
}

// prepare starts hashing before a pass, and waits if the data is small. Hashing files in an
// object store downloads them, so that is started only if this rank saves states.
func (id *identity) prepare(ctx context.Context, saves bool) {
	bytes, remote := id.unhashed()
	if remote && !saves {
		id.files()
		return
	}
	if done := id.start(); bytes <= smallData && !remote {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// await returns the files once they are hashed, or maxHashWait is used up, or ctx has ended.
func (id *identity) await(ctx context.Context) []iterstate.File {
	if id.complete.Load() {
		return *id.latest.Load()
	}
	bytes, remote := id.unhashed()
	if bytes <= smallData && !remote {
		ctx = id.ctx // The wait is short, so the caller does not end it.
	}
	done, began := id.start(), time.Now()
	id.mu.Lock()
	ctx, cancel := context.WithTimeout(ctx, maxHashWait-id.waited)
	id.mu.Unlock()
	defer cancel()
	select {
	case <-done:
	case <-ctx.Done():
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	id.waited += time.Since(began)
	return id.files()
}

// ended reports whether a hash has been made, and none is under way.
func (id *identity) ended() bool {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.hashing != nil && guard.IsClosed(id.hashing)
}

// stop waits for hashing to end, after the loader's context has ended.
func (id *identity) stop() {
	id.mu.Lock()
	done := id.hashing
	id.mu.Unlock()
	if done != nil {
		<-done
	}
}

// compare returns an error that names a file which differs from its saved identity. A
// different number of files is left to the fingerprint to refuse, unless a revision explains it.
func (id *identity) compare(ctx context.Context, saved []iterstate.File) error {
	now := id.files()
	if len(saved) != len(now) {
		return datafile.BlameRevision(nil, saved, now)
	}
	for _, set := range id.sets {
		n := len(set.Files())
		if err := set.Compare(ctx, saved[:n]); err != nil {
			return datafile.BlameRevision(err, saved[:n], set.Files())
		}
		saved = saved[n:]
	}
	return nil
}

func (id *identity) unchanged(ctx context.Context) error {
	for _, set := range id.sets {
		if err := set.Unchanged(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkData returns how the loader's data differs from the data of a state. Even if the
// fingerprints show the difference, it tries to name a file.
func (l *Loader[D]) checkData(ctx context.Context, s iterstate.State) error {
	mismatch := fingerprint.Fit(s.Pipeline, s.Rules, l.start.Pipeline)
	if mismatch != nil && !fingerprint.SameStages(l.pipelines(s)) {
		return mismatch
	}
	err := l.identity.compare(ctx, s.Files)
	change, changed := errors.AsType[*datafile.ChangeError](err)
	switch {
	case mismatch != nil && changed && !change.Unsure:
		return fmt.Errorf("%w: %w", change, mismatch)
	case mismatch != nil && (err == nil || changed):
		return mismatch
	case changed:
		return fmt.Errorf("the data has changed: %w", change)
	}
	return err
}
