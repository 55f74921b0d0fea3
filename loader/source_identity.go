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
	"github.com/cairn/cairn/iterstate"
)

const (
	// Up to smallData bytes are hashed before the first batch, and more beside the batches.
	smallData = 64 << 20
	// maxHashWait is how long, in all, states wait for that. A state without the hash of
	// a file can tell only that it is untouched, and not that a copy is the same.
	maxHashWait = 10 * time.Second
)

// An identity is that of the data files behind a loader. It is safe for concurrent use.
type identity struct {
	sets []*datafile.Group
	// latest is what batches carry: the files as they were when a hash last ended.
	latest atomic.Pointer[[]iterstate.File]

	// complete is set once that has all hashes.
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

// start begins to hash what is left, unless that is under way, and returns the signal of its end.
func (id *identity) start(life context.Context) <-chan struct{} {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.hashing != nil && !isClosed(id.hashing) {
		return id.hashing
	}
	done := make(chan struct{})
	id.hashing = done
	if bytes, _ := id.unhashed(); bytes == 0 || life.Err() != nil {
		id.files()
		id.complete.Store(bytes == 0)
		close(done)
		return done
	}
	go func() {
		defer close(done)
		for _, set := range id.sets {
			_ = set.Hash(life) // Reading a sample reports the same fault, and the next state tries again.
		}
		id.files()
	}()
	return done
}

// prepare is called before a pass. A store is not asked for more than the samples, unless a state may be.
func (id *identity) prepare(ctx, life context.Context, saves bool) {
	bytes, remote := id.unhashed()
	if remote && !saves {
		id.files()
		return
	}
	if done := id.start(life); bytes <= smallData && !remote {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// await returns the files, once they are hashed or patience or ctx has ended.
func (id *identity) await(ctx, life context.Context) []iterstate.File {
	if id.complete.Load() {
		return *id.latest.Load()
	}
	bytes, remote := id.unhashed()
	if bytes <= smallData && !remote {
		ctx = life // That is no wait to speak of.
	}
	done, began := id.start(life), time.Now()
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
	return id.hashing != nil && isClosed(id.hashing)
}

// stop waits for the hash to heed the end of the loader's life.
func (id *identity) stop() {
	id.mu.Lock()
	done := id.hashing
	id.mu.Unlock()
	if done != nil {
		<-done
	}
}

// compare names a file that is not as a state has it. Other numbers of files are for the
// fingerprint to refuse.
func (id *identity) compare(ctx context.Context, saved []iterstate.File) (err error) {
	if len(saved) != len(id.files()) {
		return nil
	}
	for _, set := range id.sets {
		n := len(set.Files())
		if err := set.Compare(ctx, saved[:n]); err != nil {
			return err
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

// checkData returns how the loader's data differs from that of a state. If their fingerprints
// do, it tries to name a file.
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
