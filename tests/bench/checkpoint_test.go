package bench

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"unsafe"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// A model is layers of 16 MiB with normally distributed weights, as the peers have.
type model [][]float32

const gibibyte = 64 // layers

func newModel(layers int) model {
	m, r := make(model, layers), rand.New(rand.NewPCG(1, 2))
	for i := range m {
		m[i] = make([]float32, 2048*2048)
		for k := range m[i] {
			m[i][k] = float32(r.NormFloat64())
		}
	}
	return m
}

func (m model) tensors() checkpoint.Tensors {
	tensors := checkpoint.Tensors{}
	for i, w := range m {
		tensors[fmt.Sprint("layer", i)] = checkpoint.TensorOf(w, 2048, 2048)
	}
	return tensors
}

func (m model) state() checkpoint.State { return checkpoint.State{"model": m.tensors()} }

// train changes every layer, so that none passes for frozen.
func (m model) train() {
	for _, w := range m {
		w[0]++
	}
}

// each calls f with the bytes of each layer.
func (m model) each(f func([]byte) (int, error)) error {
	for _, w := range m {
		if _, err := f(unsafe.Slice((*byte)(unsafe.Pointer(&w[0])), 4*len(w))); err != nil {
			return err
		}
	}
	return nil
}

func (m model) writeAndSync(path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(m.each(f.Write), f.Sync(), f.Close())
}

func (m model) read(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(m.each(func(p []byte) (int, error) { return io.ReadFull(f, p) }), f.Close())
}

// inScratch runs a trial in an empty folder, and leaves the disk nothing to do afterwards.
func inScratch(b *testing.B, trial func(dir string) float64) func() float64 {
	return func() float64 {
		dir := b.TempDir()
		figure := trial(dir)
		testutil.Must(b, os.RemoveAll(dir))
		syscall.Sync()
		return figure
	}
}

func openStore(b *testing.B, location string, opts checkpoint.Options) *checkpoint.Store {
	backend, err := storage.Open(b.Context(), location)
	testutil.Must(b, err)
	store, err := checkpoint.Open(b.Context(), backend, opts)
	testutil.Must(b, err)
	b.Cleanup(func() { testutil.Must(b, store.Close()) })
	return store
}

// BenchmarkSave stores 1 GiB durably in an empty folder.
func BenchmarkSave(b *testing.B) {
	m, c := newModel(gibibyte), contest{b: b}
	save := func(opts checkpoint.Options) func() float64 {
		return inScratch(b, func(dir string) float64 {
			return seconds(b, func() error { return openStore(b, dir, opts).Save(b.Context(), 1, m.state()) })
		})
	}
	rivals := []*entrant{c.enter("write+fsync", inScratch(b, func(dir string) float64 {
		return seconds(b, func() error { return m.writeAndSync(filepath.Join(dir, "plain")) })
	}))}
	own, compressed := c.enter("cairn", save(checkpoint.Options{})), c.enter("compressed", save(checkpoint.Options{Compress: true}))
	if torch, orbax := startPeer(b, "dcp", "checkpoints.py"), startPeer(b, "orbax", "checkpoints.py"); torch != nil {
		enter := func(p *peer, library string) *entrant {
			return c.enter(library, inScratch(b, func(dir string) float64 { return p.run("save", library, dir).Seconds }))
		}
		rivals = append(rivals, enter(torch, "safetensors"), enter(torch, "torch"), enter(torch, "dcp"), enter(orbax, "orbax"))
	}
	c.hold("s")
	c.compare(own, rivals...)
	c.compare(compressed, rivals[0], own)
}

// BenchmarkBlocked times how long an asynchronous save of 1 GiB holds up the trainer.
func BenchmarkBlocked(b *testing.B) {
	m, spare, c := newModel(gibibyte), newModel(gibibyte), contest{b: b}
	store, step := openStore(b, b.TempDir(), checkpoint.Options{Keep: 1}), int64(0)
	save := func(opts ...checkpoint.SaveOption) func() float64 {
		return func() float64 {
			m.train()
			step++
			var pending *checkpoint.Pending
			defer func() { testutil.Must(b, pending.Wait(b.Context())) }()
			return seconds(b, func() (err error) {
				pending, err = store.SaveAsync(b.Context(), step, m.state(), opts...)
				return err
			})
		}
	}
	limit := c.enter("copy", func() float64 {
		return seconds(b, func() error {
			for i := range m {
				copy(spare[i], m[i])
			}
			return nil
		})
	})
	async, overlapped := c.enter("async", save()), c.enter("overlapped", save(checkpoint.Overlapped()))
	var dcp *entrant
	if p := startPeer(b, "dcp", "checkpoints.py"); p != nil {
		dcp = c.enter("dcp", inScratch(b, func(dir string) float64 { return p.run("blocked", dir).Seconds }))
	}
	c.hold("s")
	c.compare(async, limit, dcp)
	c.compare(overlapped, limit, dcp)
}

// BenchmarkLoad restores 1 GiB in place, from the page cache.
func BenchmarkLoad(b *testing.B) {
	m, c, path := newModel(gibibyte), contest{b: b}, filepath.Join(b.TempDir(), "plain")
	store := openStore(b, b.TempDir(), checkpoint.Options{})
	testutil.Must(b, errors.Join(m.writeAndSync(path), store.Save(b.Context(), 1, m.state())))
	limit := c.enter("read", func() float64 { return seconds(b, func() error { return m.read(path) }) })
	own := c.enter("cairn", func() float64 {
		return seconds(b, func() error { _, err := store.Load(b.Context(), m.state()); return err })
	})
	var dcp *entrant
	if p, dir := startPeer(b, "dcp", "checkpoints.py"), b.TempDir(); p != nil {
		p.run("save", "dcp", dir)
		dcp = c.enter("dcp", func() float64 { return p.run("load", dir).Seconds })
	}
	c.hold("s")
	c.compare(own, limit, dcp)
}
