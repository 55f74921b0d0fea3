package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

// A cluster has a tier for each machine, and one durable store, all on one disk.
type cluster struct {
	t    *testing.T
	disk *simdisk.Disk
	// machines gives each rank's.
	machines []int
	opts     checkpoint.Options
	log      *testutil.Buffer
}

func newCluster(t *testing.T, machines ...int) *cluster {
	return &cluster{t: t, disk: simdisk.New(), machines: machines, log: new(testutil.Buffer)}
}

func (c cluster) on(machines ...int) *cluster {
	c.machines = machines
	return &c
}

func (c cluster) with(disk *simdisk.Disk) *cluster {
	c.disk, c.log = disk, new(testutil.Buffer)
	return &c
}

func tierOf(machine int) string { return fmt.Sprint("/tier", machine) }

// A worker is a rank of a cluster.
type worker struct {
	*checkpoint.Store
	ctx         context.Context
	rank, world int
}

func (c *cluster) run(program func(worker) error) error {
	errs := make([]error, len(c.machines))
	var running sync.WaitGroup
	for rank, machine := range c.machines {
		opts := c.opts
		opts.Rank, opts.World, opts.Logger, opts.RankTimeout = rank, len(c.machines), c.log.Warnings(), time.Minute
		opts.LocalTier = storage.FromAfero(c.disk, tierOf(machine))
		running.Go(func() {
			s, err := checkpoint.Open(c.t.Context(), onDisk(c.disk), opts)
			if err == nil {
				err = errors.Join(program(worker{s, c.t.Context(), rank, opts.World}), s.Close())
			}
			errs[rank] = err
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

// A mixture has an item of each scope, all of which follow from a step.
type mixture struct {
	*piece
	whole, pair, mean []int32
	best              int64
	text              string
}

// mixtureAt is as a rank saves it, or with restored as a rank loads it.
func (w worker) mixtureAt(step int64, restored bool) *mixture {
	n, rank := int32(step), int64(w.rank)
	if restored {
		rank = 0
	}
	m := &mixture{piece: pieceAt(step, w.rank, w.world), whole: []int32{n, -n}, mean: []int32{n + int32(rank)}, best: step + rank, text: fmt.Sprint("text ", step)}
	var replica checkpoint.Tensor // Every second rank has the same.
	m.pair, replica = slab([]int{4}, 0, w.rank%2, min(w.world, 2), n)
	model := m.state["model"].(checkpoint.Tensors)
	model["whole"], model["pair"] = checkpoint.TensorOf(m.whole), replica
	m.state["mean"] = checkpoint.FromRankZero(checkpoint.Tensors{"mean": checkpoint.TensorOf(m.mean)})
	m.state["best"] = checkpoint.FromRankZero(checkpoint.JSON(&m.best))
	m.state["text"] = checkpoint.Funcs(
		func(w io.Writer) error { _, err := io.WriteString(w, m.text); return err },
		func(r io.Reader) error { data, err := io.ReadAll(r); m.text = string(data); return err })
	return m
}

func (m *mixture) String() string {
	return fmt.Sprint(m.piece, m.whole, m.pair, m.mean, m.best, m.text)
}

// load fails if it leaves a mix of steps, or changes the state without finding a checkpoint.
func (w worker) load() (checkpoint.Info, error) {
	m := w.mixtureAt(-1, true)
	info, err := w.Load(w.ctx, m.state)
	step := info.Step
	if errors.Is(err, checkpoint.ErrNotFound) {
		step, err = -1, nil
	}
	if want := w.mixtureAt(step, true); err == nil && m.String() != want.String() {
		return info, fmt.Errorf("rank %d has %v after its load, want %v", w.rank, m, want)
	}
	return info, err
}

func (w worker) save(step int64, opts ...checkpoint.SaveOption) error {
	return w.Save(w.ctx, step, w.mixtureAt(step, false).state, opts...)
}

// train resumes, saves the steps, and promotes those up to promoted.
func (c *cluster) train(promoted int64, steps ...int64) {
	c.t.Helper()
	c.blockAfter(promoted)
	defer c.disk.Intercept(nil)
	testutil.Must(c.t, c.run(func(w worker) error {
		_, err := w.load()
		for _, step := range steps {
			if err = errors.Join(err, w.save(step)); step <= promoted {
				err = errors.Join(err, w.Promote(w.ctx))
			}
		}
		return err
	}))
}

// durableStep returns the step of the checkpoint that a path of the durable store is in, or -1.
func durableStep(path string) int64 {
	name, _, _ := strings.Cut(strings.TrimPrefix(path, root+"/checkpoints/"), "/")
	if id, ok := catalog.ParseID(name); ok {
		return id.Step
	}
	return -1
}

// blockAfter has the durable store take no tensors of later steps, until the function is called.
func (c *cluster) blockAfter(step int64) (unblock func()) {
	c.disk.Intercept(func(op simdisk.Op) error {
		if op.Mutates() && durableStep(op.Path) > step && strings.Contains(op.Path, "model") {
			return syscall.EIO
		}
		return nil
	})
	return func() { c.disk.Intercept(nil) }
}

func (c *cluster) wantLoad(step int64, local bool) {
	c.t.Helper()
	testutil.Must(c.t, c.run(func(w worker) error {
		info, err := w.load()
		if err == nil && (info.Step != step || info.Local != local) {
			err = fmt.Errorf("rank %d loaded %+v, want step %d (local: %t)", w.rank, info, step, local)
		}
		return err
	}))
}

// steps returns those of the lineage in the durable store, all of which must be whole.
func (c *cluster) steps() (steps []int64) {
	c.t.Helper()
	listing, err := catalog.Scan(c.t.Context(), onDisk(c.disk))
	testutil.Must(c.t, err)
	for _, id := range listing.Lineage {
		testutil.Must(c.t, catalog.Verify(c.t.Context(), onDisk(c.disk), id))
		steps = append(steps, id.Step)
	}
	return steps
}

func (c *cluster) filesBelow(dir string) (sizes map[string]int) {
	sizes = make(map[string]int)
	for path, size := range c.disk.Files() {
		if name, ok := strings.CutPrefix(path, dir); ok {
			sizes[name] = size
		}
	}
	return sizes
}

func tierTest(t *testing.T, name string, test func(*testing.T, *cluster)) {
	for _, machines := range [][]int{{0}, {0, 0, 1, 1}} {
		t.Run(fmt.Sprint(name, " on ", machines), func(t *testing.T) {
			inBubble(t, func(t *testing.T) { test(t, newCluster(t, machines...)) })
		})
	}
}

func TestTier(t *testing.T) {
	tierTest(t, "a crash resumes from the tier, and downloads no tensor of the model", func(t *testing.T, c *cluster) {
		for _, promoted := range []int64{0, 1, 2} {
			c := c.with(simdisk.New())
			c.train(promoted, 1, 2)
			c.disk.Intercept(func(op simdisk.Op) error {
				if durableStep(op.Path) >= 0 && strings.Contains(op.Path, "model") {
					t.Errorf("the load has used the durable store: %v", op)
				}
				return nil
			})
			c.wantLoad(2, true)
		}
	})
	tierTest(t, "a lost machine or another world size takes the durable store's newest", func(t *testing.T, c *cluster) {
		c.train(1, 1, 2)
		for _, machine := range c.machines {
			lost := c.with(c.disk.Clone())
			testutil.Must(t, lost.disk.RemoveAll(tierOf(machine)))
			lost.wantLoad(1, false)
		}
		c.on(0, 0).wantLoad(1, false)

		// Once the run has gone on from there, the tier's later step no longer counts.
		testutil.Must(t, c.on(0, 0).run(func(w worker) error {
			_, err := w.load()
			if err == nil {
				_, err = w.Begin(w.ctx)
			}
			return err
		}))
		c.wantLoad(1, false)
	})
	tierTest(t, "a promoted checkpoint is what a plain save stores", func(t *testing.T, c *cluster) {
		c.train(1, 1)
		plain := c.with(simdisk.New())
		testutil.Must(t, errors.Join(onRanks(t.Context(), onDisk(plain.disk), world(len(c.machines)), func(s *checkpoint.Store, rank int) error {
			return worker{s, t.Context(), rank, len(c.machines)}.save(1)
		})...))
		var manifests []catalog.Manifest
		for _, disk := range []*simdisk.Disk{c.disk, plain.disk} {
			saved, err := catalog.Open(t.Context(), onDisk(disk), catalog.ID{Step: 1, Attempt: 1})
			testutil.Must(t, err)
			saved.Created = time.Time{}
			manifests = append(manifests, saved.Manifest)
		}
		testutil.Equal(t, fmt.Sprint(manifests[0]), fmt.Sprint(manifests[1]))
		testutil.Equal(t, len(c.filesBelow(root+"/checkpoints")), len(manifests[0].Files)+1)
	})
	tierTest(t, "damage to any file of one tier falls back on the other", func(t *testing.T, c *cluster) {
		c.train(1, 1, 2)
		for path := range c.disk.Files() {
			if strings.HasPrefix(path, "/tier") && strings.Contains(path, "step-000000002") {
				hurt := c.with(c.disk.Clone())
				testutil.Must(t, hurt.disk.RemoveAll(tierOf(0)+"/checkpoints/step-000000001.a1"))
				testutil.Edit(t, hurt.disk, path, testutil.FlipBit)
				hurt.wantLoad(1, false)
				testutil.WantText(t, hurt.log.String(), "passing over a checkpoint in the local tier")
			}
		}
		c.train(3, 3)
		testutil.Edit(t, c.disk, root+"/checkpoints/step-000000003.a2/"+weights, testutil.FlipBit)
		c.wantLoad(3, true)
	})
	tierTest(t, "damage with nothing to fall back on leaves the state as it was", func(t *testing.T, c *cluster) {
		c.train(0, 1)
		testutil.Edit(t, c.disk, tierOf(0)+"/checkpoints/step-000000001.a1/"+weights, testutil.FlipBit)
		c.wantLoad(0, false)
	})
	for _, next := range []int64{1, 2} {
		tierTest(t, fmt.Sprint("damage is not promoted, and the next save is of step ", next), func(t *testing.T, c *cluster) {
			unblock := c.blockAfter(0)
			err := c.run(func(w worker) error {
				testutil.Must(t, w.save(1))
				if w.rank == 0 {
					testutil.Edit(t, c.disk, tierOf(0)+"/checkpoints/step-000000001.a1/"+weights, testutil.FlipBit)
					unblock()
				}
				time.Sleep(time.Minute)
				testutil.WantIs(t, w.Promote(w.ctx), checkpoint.ErrDamaged)
				testutil.Must(t, errors.Join(w.save(next), w.Promote(w.ctx)))
				testutil.Equal(t, c.steps(), []int64{next})
				return errors.Join(w.save(3), w.Promote(w.ctx))
			})
			testutil.Must(t, err)
			testutil.Equal(t, c.steps(), []int64{next, 3})
		})
	}
	tierTest(t, "a rollback holds for the tier", func(t *testing.T, c *cluster) {
		c.train(2, 1, 2, 3)
		testutil.Must(t, open(t, c.disk, 3).Rollback(t.Context(), 1))
		c.wantLoad(1, false)
	})
	tierTest(t, "the tier of a deleted run does not count for a new one", func(t *testing.T, c *cluster) {
		c.train(0, 1, 2)
		testutil.Must(t, c.disk.RemoveAll(root))
		c.on([]int{7, 7, 8, 8}[:len(c.machines)]...).train(0, 1)
		c.wantLoad(0, false)
	})
	tierTest(t, "saves that outrun the store leave out only what is not to be kept", func(t *testing.T, c *cluster) {
		c.opts = checkpoint.Options{Keep: 1, KeepEvery: 4, KeepBest: 1}
		c.blockAfter(0)
		testutil.Must(t, c.run(func(w worker) error {
			return errors.Join(w.save(1), w.save(2, checkpoint.Scored(0.1)), w.save(3, checkpoint.Scored(0.5)), w.save(4), w.save(5))
		}))
		c.disk.Intercept(nil)
		// The next attempt makes up for them.
		c.train(math.MaxInt64, 6)
		testutil.Equal(t, c.steps(), []int64{2, 4, 6})
		testutil.Equal(t, len(c.filesBelow(tierOf(0)+"/checkpoints/step-000000003")), 0)
	})
	tierTest(t, "the tier holds a few checkpoints at most", func(t *testing.T, c *cluster) {
		c.opts.PromoteTimeout = 30 * time.Second
		unblock := c.blockAfter(0)
		testutil.Must(t, c.run(func(w worker) error {
			for step := range int64(3) {
				testutil.Must(t, w.save(step+1, checkpoint.Pinned()))
			}
			testutil.WantIs(t, w.save(4), storage.ErrUnavailable)
			time.Sleep(time.Minute)
			err := w.save(4)
			testutil.WantError(t, err, "no checkpoint could be promoted for")
			testutil.Equal(t, errors.Is(err, storage.ErrUnavailable), false)
			unblock()
			time.Sleep(time.Minute)
			return errors.Join(w.save(4), w.save(5), w.Promote(w.ctx), w.EmptyTier(w.ctx))
		}))
		testutil.Equal(t, c.steps()[:3], []int64{1, 2, 3})
		for _, machine := range c.machines {
			testutil.Equal(t, c.filesBelow(tierOf(machine)+"/checkpoints"), map[string]int{})
		}
	})
	tierTest(t, "a tier that fails costs no save", func(t *testing.T, c *cluster) {
		c.disk.Intercept(func(op simdisk.Op) error {
			if op.Name == "create" && strings.HasPrefix(op.Path, tierOf(c.machines[len(c.machines)-1])+"/checkpoints/step-000000002") {
				return syscall.ENOSPC
			}
			return nil
		})
		testutil.Must(t, c.run(func(w worker) error { return errors.Join(w.save(1), w.save(2)) }))
		testutil.Equal(t, c.steps(), []int64{1, 2})
		testutil.WantText(t, c.log.String(), "go straight to the store", "no space left")
		c.wantLoad(2, false)
	})
	tierTest(t, "an attempt that was superseded promotes nothing that counts", func(t *testing.T, c *cluster) {
		c.train(1, 1)
		err := c.run(func(w worker) error {
			if _, err := w.Begin(w.ctx); err != nil || w.rank > 0 {
				return errors.Join(err, w.save(2), w.Promote(w.ctx))
			}
			_, err := open(t, c.disk, 3).Begin(w.ctx)
			return errors.Join(err, w.save(2), w.Promote(w.ctx))
		})
		testutil.WantError(t, err, "another attempt is writing")
		c.wantLoad(1, false)
	})
}

func TestRanksMayChangePlacesOnlyWithinTheirMachine(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		c := newCluster(t, 0, 0, 1, 1)
		c.train(1, 1, 2)
		c.on(0, 1, 0, 1).wantLoad(1, false)
		// Each machine has one copy of what all ranks have alike.
		for machine, keeper := range []string{"r0", "r2"} {
			texts := c.filesBelow(tierOf(machine) + "/checkpoints/step-000000002.a1/text.")
			testutil.Equal(t, texts, map[string]int{keeper + ".bin": len("text 2")})
		}
	})
}

func TestNaNIsRefusedAfterACheckpointThatIsOnlyLocal(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		c, w := newCluster(t, 0), []float32{1}
		state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}}
		c.blockAfter(0)
		testutil.Must(t, c.run(func(s worker) error { return s.Save(s.ctx, 1, state) }))
		testutil.WantIs(t, c.run(func(s worker) error {
			_, err := s.Load(s.ctx, state)
			w[0] = float32(math.NaN())
			return errors.Join(err, s.Save(s.ctx, 2, state))
		}), checkpoint.ErrNaN)
	})
}

func TestAPromotionClonesWhatIsFrozen(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		c, frozen := newCluster(t, 0), make([]byte, 2<<20)
		testutil.Must(t, c.run(func(w worker) (err error) {
			for step := range int64(6) {
				state := checkpoint.State{"base": checkpoint.Tensors{"w": checkpoint.TensorOf(frozen)}}
				err = errors.Join(err, w.Save(w.ctx, step, state), w.Promote(w.ctx))
			}
			return err
		}))
		// Once into the tier, and twice into the store, whose neighbours share nothing.
		testutil.Equal(t, c.disk.Written()/int64(len(frozen)), 3)
		testutil.Equal(t, c.steps(), []int64{3, 4, 5})
	})
}

func TestAStoreIsNoTier(t *testing.T) {
	disk := saved(t, 1)
	_, err := checkpoint.Open(t.Context(), storage.FromAfero(disk, "/other"), checkpoint.Options{LocalTier: onDisk(disk)})
	testutil.WantError(t, err, "a folder of its own")
}

// acknowledged are the last steps that a job knows to be saved, and to be promoted.
type acknowledged struct{ saved, promoted atomic.Int64 }

func (a *acknowledged) now() [2]int64 { return [2]int64{a.saved.Load(), a.promoted.Load()} }

// live is one life of a job that saves asynchronously, and waits for its last promotion.
func (c *cluster) live(saves int64, acked *acknowledged) error {
	return c.run(func(w worker) error {
		info, err := w.load()
		for step := info.Step + 1; err == nil && step <= info.Step+saves; step++ {
			var pending *checkpoint.Pending
			if pending, err = w.SaveAsync(w.ctx, step, w.mixtureAt(step, false).state); err == nil {
				err = pending.Wait(w.ctx)
			}
			if err == nil {
				acked.saved.Store(step)
			}
		}
		if err == nil {
			err = w.Promote(w.ctx)
		}
		if err == nil {
			acked.promoted.Store(info.Step + saves)
		}
		return err
	})
}

// checkRecovers requires that the durable store is whole, that a job finds the acknowledged step
// or a later one both with its machines and with one lost, and that it can go on.
func (c *cluster) checkRecovers(acked [2]int64, when string) {
	c.t.Helper()
	c.steps()
	lost := c.with(c.disk.Clone())
	testutil.Must(c.t, lost.disk.RemoveAll(tierOf(c.machines[len(c.machines)-1])))
	for i, c := range []*cluster{c, lost} {
		err := c.run(func(w worker) error {
			info, err := w.load()
			if err == nil && (info.Step < acked[i] || len(info.Skipped) > 0) {
				err = fmt.Errorf("loaded %+v after step %d was acknowledged", info, acked[i])
			}
			if err == nil && i == 0 {
				err = errors.Join(w.save(info.Step+1), w.Promote(w.ctx))
			}
			return err
		})
		if err != nil {
			c.t.Fatalf("%s, with %d machines lost: %v\n%s", when, i, err, c.log)
		}
	}
	c.steps()
}

func sweptCluster(t *testing.T, machines []int) *cluster {
	c := newCluster(t, machines...)
	c.opts = checkpoint.Options{Keep: 1, Compress: true}
	// The first life inherits a checkpoint that is not promoted.
	c.train(1, 1, 2)
	return c
}

func TestTierPowerCutAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	for _, machines := range [][]int{{0}, {0, 1}} {
		inBubble(t, func(t *testing.T) {
			c, acked := sweptCluster(t, machines), new(acknowledged)
			acked.saved.Store(2)
			acked.promoted.Store(1)
			moments := simdisk.Moments(c.disk, acked.now, func() { testutil.Must(t, c.live(2, acked)) })
			for i, m := range moments {
				if strings.HasPrefix(m.Before.Path, root+"/ranks") || i%simdisk.Stride != 0 {
					continue
				}
				losses := simdisk.Losses(uint64(i))
				for _, disk := range []*simdisk.Disk{m.Disk.Clone(), m.Disk.PowerCut(losses[i%len(losses)])} {
					c.with(disk).checkRecovers(m.Note, fmt.Sprintf("stopped before %v", m.Before))
				}
			}
			t.Logf("%d moments on %v", len(moments), machines)
		})
	}
}

func TestTierFaultAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	for _, machines := range [][]int{{0}, {0, 1}} {
		inBubble(t, func(t *testing.T) {
			base := sweptCluster(t, machines)
			injected := simdisk.Faults(func(fault *simdisk.Fault) {
				c, acked := base.with(base.disk.Clone()), new(acknowledged)
				acked.promoted.Store(1)
				c.disk.Intercept(func(op simdisk.Op) error {
					if strings.HasPrefix(op.Path, root+"/ranks") {
						return nil // The sweeps without a tier have those.
					}
					return fault.Intercept(op)
				})
				err := c.live(1, acked)
				if err != nil && !errors.Is(err, fault.Err()) && !strings.Contains(err.Error(), fault.Err().Error()) {
					t.Fatalf("%v was reported as: %v", fault, err)
				}
				c.with(c.disk.PowerCut(simdisk.Loss{Last: true})).checkRecovers(acked.now(), fault.String())
			})
			t.Logf("%d faults on %v", injected, machines)
		})
	}
}

func TestASaveWhoseVerdictWasLostIsNotDroppedWhenItIsRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		c, lose := newCluster(t, 0, 1), new(atomic.Bool)
		c.disk.Intercept(func(op simdisk.Op) error {
			if lose.Load() && op.Mutates() && strings.Contains(op.Path, "save locally") && strings.Contains(op.Path, "verdict") {
				return syscall.EIO
			}
			return nil
		})
		lose.Store(true)
		testutil.Must(t, c.run(func(w worker) error {
			testutil.Equal(t, w.save(1) != nil, true)
			lose.Store(false)
			testutil.Must(t, w.save(1))
			testutil.WantError(t, w.save(1), "already holds step 1")
			time.Sleep(time.Minute) // The promoters have timed out meanwhile.
			return w.Promote(w.ctx)
		}))
		testutil.Equal(t, c.steps(), []int64{1})
		c.wantLoad(1, true)
	})
}
