package inspect

import (
	"context"
	"sync"

	"github.com/cairn/cairn/storage"
)

// A Progress is told how many bytes have been read, of how many. Its calls do
// not overlap. It may be nil.
type Progress func(done, total int64)

// A meter adds up bytes for a Progress. It is silent until it is started.
type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func (m *meter) start(total int64, report Progress) { m.done, m.total, m.report = 0, total, report }

func (m *meter) add(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += int64(n)
	if m.report != nil {
		m.report(m.done, m.total)
	}
}

// A meteredStore counts what is read from it.
type meteredStore struct {
	storage.Backend
	meter meter
}

// Metered returns a back end that reports what is read from it, as a part of total.
func Metered(b storage.Backend, total int64, report Progress) storage.Backend {
	s := &meteredStore{Backend: b}
	s.meter.start(total, report)
	return s
}

func (s *meteredStore) Open(ctx context.Context, name string) (storage.File, error) {
	f, err := s.Backend.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return meteredFile{f, &s.meter}, nil
}

type meteredFile struct {
	storage.File
	meter *meter
}

func (f meteredFile) ReadAt(p []byte, at int64) (int, error) {
	n, err := f.File.ReadAt(p, at)
	f.meter.add(n)
	return n, err
}
