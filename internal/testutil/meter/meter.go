// Package meter counts what is asked of a store, as an object store would bill it.
package meter

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/cairn/cairn/storage"
)

// pageSize is how many names one request lists or deletes.
const pageSize = 1000

// A Cost is the sum over some calls.
type Cost struct {
	// Requests includes the Writes.
	Requests, Writes int64
	// Read and Written are bytes, and Listed the entries of listings.
	Read, Written, Listed int64
}

// A Meter adds up the costs of the back ends that it has wrapped. The zero value is ready to use.
type Meter struct {
	// Latency is how long each call takes.
	Latency time.Duration

	mu   sync.Mutex
	cost Cost
}

// Take returns the cost since the last call.
func (m *Meter) Take() Cost {
	m.mu.Lock()
	defer m.mu.Unlock()
	cost := m.cost
	m.cost = Cost{}
	return cost
}

func (m *Meter) add(c Cost) {
	m.mu.Lock()
	sum := m.cost
	m.cost = Cost{sum.Requests + c.Requests, sum.Writes + c.Writes, sum.Read + c.Read, sum.Written + c.Written, sum.Listed + c.Listed}
	m.mu.Unlock()
	time.Sleep(time.Duration(c.Requests) * m.Latency)
}

// Wrap returns a back end whose calls are counted.
func (m *Meter) Wrap(b storage.Backend) storage.Backend { return backend{b, m} }

type backend struct {
	storage.Backend
	meter *Meter
}

func (b backend) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.Backend.Put(ctx, name, b.counted(write))
}

func (b backend) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.Backend.Create(ctx, name, b.counted(write))
}

func (b backend) counted(write func(io.Writer) error) func(io.Writer) error {
	b.meter.add(Cost{Requests: 1, Writes: 1})
	return func(w io.Writer) error { return write(writer{w, b.meter}) }
}

type writer struct {
	to    io.Writer
	meter *Meter
}

func (w writer) Write(p []byte) (int, error) {
	w.meter.add(Cost{Written: int64(len(p))})
	return w.to.Write(p)
}

func (b backend) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	entries, err := b.Backend.List(ctx, dir)
	b.meter.add(Cost{Requests: pages(len(entries)), Listed: int64(len(entries))})
	return entries, err
}

func pages(entries int) int64 { return int64(1 + entries/pageSize) }

func (b backend) Delete(ctx context.Context, name string) error {
	b.meter.add(Cost{Requests: 1})
	return b.Backend.Delete(ctx, name)
}

// DeleteAll costs a request for unfinished uploads, and a listing and a deletion for each page.
func (b backend) DeleteAll(ctx context.Context, dir string) error {
	n := b.filesBelow(ctx, dir)
	b.meter.add(Cost{Requests: 1 + 2*pages(n), Listed: int64(n)})
	return b.Backend.DeleteAll(ctx, dir)
}

func (b backend) filesBelow(ctx context.Context, dir string) (n int) {
	entries, _ := b.Backend.List(ctx, dir)
	for _, e := range entries {
		if e.IsDir {
			n += b.filesBelow(ctx, dir+"/"+e.Name)
		} else {
			n++
		}
	}
	return n
}

func (b backend) Open(ctx context.Context, name string) (storage.File, error) {
	b.meter.add(Cost{Requests: 1})
	f, err := b.Backend.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return file{f, b.meter}, nil
}

// A file is read within the request that has opened it, as a small object is.
type file struct {
	storage.File
	meter *Meter
}

func (f file) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.File.ReadAt(p, off)
	f.meter.add(Cost{Read: int64(n)})
	return n, err
}
