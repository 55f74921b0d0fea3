package checkpoint_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/afero"
	"pgregory.net/rapid"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/meter"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

// onRanks runs a program on all ranks at once, and returns their errors.
func onRanks(ctx context.Context, b storage.Backend, opts checkpoint.Options, program func(s *checkpoint.Store, rank int) error) []error {
	errs := make([]error, opts.World)
	var wg sync.WaitGroup
	opts.Logger = testutil.Quiet
	for opts.Rank = range opts.World {
		opts := opts
		wg.Go(func() {
			s, err := checkpoint.Open(ctx, b, opts)
			if err == nil {
				err = errors.Join(program(s, opts.Rank), s.Close())
			}
			errs[opts.Rank] = err
		})
	}
	wg.Wait()
	return errs
}

func world(n int) checkpoint.Options { return checkpoint.Options{World: n} }

func onDisk(d *simdisk.Disk) storage.Backend { return storage.FromAfero(d, root) }

// slab returns a rank's part of a tensor that is cut along one dimension. Each
// element holds its place in the whole, plus base.
func slab(shape []int, along, rank, world int, base int32) ([]int32, checkpoint.Tensor) {
	local, offset := append([]int{}, shape...), make([]int, len(shape))
	offset[along] = shape[along] * rank / world
	local[along] = shape[along]*(rank+1)/world - offset[along]
	total, stride := 1, 1
	for d, n := range shape {
		if total *= n; d > along {
			stride *= n
		}
	}
	var data []int32
	for i := range total {
		if at := i / stride % shape[along]; at >= offset[along] && at < offset[along]+local[along] {
			data = append(data, base+int32(i))
		}
	}
	return data, checkpoint.TensorOf(data, local...).ShardOf(shape, offset)
}

// A piece is a rank's share of a model that follows from a step.
type piece struct {
	shard, frozen []int32
	rate          int64
	state         checkpoint.State
}

func pieceAt(step int64, rank, world int) *piece {
	p := &piece{rate: step}
	var w, base checkpoint.Tensor
	p.shard, w = slab([]int{2, 6}, 1, rank, world, 100*int32(step))
	p.frozen, base = slab([]int{60}, 0, rank, world, int32(min(step, 0)))
	p.state = checkpoint.State{"model": checkpoint.Tensors{"w": w, "base": base}, "rate": checkpoint.JSON(&p.rate)}
	return p
}

func (p *piece) String() string { return fmt.Sprint(p.shard, p.frozen, p.rate) }

func loadPiece(ctx context.Context, s *checkpoint.Store, rank, world int) (checkpoint.Info, error) {
	p := pieceAt(-1, rank, world)
	info, err := s.Load(ctx, p.state)
	if want := pieceAt(info.Step, rank, world); err == nil && p.String() != want.String() {
		return info, fmt.Errorf("rank %d restored the mix %v for %v", rank, p, want)
	}
	return info, err
}

func savePieces(t *testing.T, b storage.Backend, n int, steps ...int64) {
	t.Helper()
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(n), func(s *checkpoint.Store, rank int) (err error) {
		for _, step := range steps {
			err = errors.Join(err, s.Save(t.Context(), step, pieceAt(step, rank, n).state))
		}
		return err
	})...))
}

func wantPieces(t *testing.T, b storage.Backend, n int, step int64) {
	t.Helper()
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(n), func(s *checkpoint.Store, rank int) error {
		info, err := loadPiece(t.Context(), s, rank, n)
		if err == nil && info.Step != step {
			return fmt.Errorf("rank %d loaded step %d, want %d", rank, info.Step, step)
		}
		return err
	})...))
}

func TestShardsCanBeCutAnyOtherWay(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.IntRange(1, 6), 1, 3).Draw(t, "shape")
		b := onDisk(simdisk.New())
		for _, saving := range []bool{true, false} {
			n, along := rapid.IntRange(1, 5).Draw(t, "world"), rapid.IntRange(0, len(shape)-1).Draw(t, "along")
			// With replicas, two ranks hold each shard.
			replicas := rapid.IntRange(1, 2).Draw(t, "replicas")
			opts := checkpoint.Options{World: n * replicas, Compress: rapid.Bool().Draw(t, "compress")}
			testutil.Must(t, errors.Join(onRanks(t.Context(), b, opts, func(s *checkpoint.Store, rank int) error {
				want, tensor := slab(shape, along, rank%n, n, 0)
				if saving {
					return s.Save(t.Context(), 1, checkpoint.State{"model": checkpoint.Tensors{"w": tensor}})
				}
				got, tensor := slab(shape, along, rank%n, n, -1000)
				_, err := s.Load(t.Context(), checkpoint.State{"model": checkpoint.Tensors{"w": tensor}})
				if err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
					err = fmt.Errorf("rank %d got %v, want %v", rank, got, want)
				}
				return err
			})...))
		}
	})
}

func TestFourRanksMakeOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, simdisk.New(), 0)
		savePieces(t, onDisk(f.disk), 4, 10, 20, 30)
		f.wantFolders("10.a1", "20.a1", "30.a1")
		for rank := range 4 {
			testutil.Equal(t, f.disk.Files()[file(10, fmt.Sprintf("model.r%d-0.safetensors", rank))] > 0, true)
		}
		for n := 1; n <= 7; n++ {
			wantPieces(t, onDisk(f.disk), n, 30)
		}
		savePieces(t, onDisk(f.disk), 4, 40)
		messages := 0
		for name := range f.disk.Files() {
			messages += strings.Count(name, "/ranks/")
		}
		if messages > 20 {
			t.Errorf("%d messages are left of nine launches", messages)
		}
	})
}

func TestARankReadsOnlyWhatItNeeds(t *testing.T) {
	const n = 32 << 20
	var m meter.Meter
	s, err := checkpoint.Open(t.Context(), m.Wrap(storage.FromAfero(afero.NewMemMapFs(), root)), checkpoint.Options{})
	testutil.Must(t, err)
	testutil.Must(t, s.Save(t.Context(), 1, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(make([]byte, n))}}))
	eighth := checkpoint.TensorOf(make([]byte, n/8)).ShardOf([]int{n}, []int{n / 2})
	_, err = s.Load(t.Context(), checkpoint.State{"model": checkpoint.Tensors{"w": eighth}})
	testutil.Must(t, err)
	if got := m.Take().Read; got > n/8+5<<20 {
		t.Errorf("read %d bytes for a shard of %d", got, n/8)
	}
}

func TestRequestsAreLinearInTheRanks(t *testing.T) {
	testutil.Slow(t)
	for _, n := range []int{16, 128, 1024} {
		synctest.Test(t, func(t *testing.T) {
			var m meter.Meter
			start := time.Now()
			testutil.Must(t, errors.Join(onRanks(t.Context(), m.Wrap(onDisk(simdisk.New())), checkpoint.Options{World: n, Keep: 1}, func(s *checkpoint.Store, rank int) (err error) {
				for step := range int64(2) { // The second is measured: it also prunes.
					time.Sleep(time.Until(start.Add(time.Duration(step) * time.Hour)))
					if step == 1 && rank == 0 {
						m.Take()
					}
					time.Sleep(time.Second)
					w := checkpoint.TensorOf([]int64{step}, 1).ShardOf([]int{n}, []int{rank})
					err = errors.Join(err, s.Save(t.Context(), step, checkpoint.State{"model": checkpoint.Tensors{"w": w}}))
				}
				return err
			})...))
			requests := m.Take().Requests
			t.Logf("%d ranks: %d requests", n, requests)
			if requests > int64(8*n) {
				t.Errorf("a save on %d ranks took %d requests", n, requests)
			}
		})
	}
}

func TestAFailedUploadFailsOnAllRanksAndStaysInvisible(t *testing.T) {
	for want, broken := range map[string]string{"input/output error": "model.r1", "waiting for rank 1 of 2 to save": "r1"} {
		synctest.Test(t, func(t *testing.T) {
			f := open(t, simdisk.New(), 0)
			errs := onRanks(t.Context(), onDisk(f.disk), checkpoint.Options{World: 2, RankTimeout: time.Minute}, func(s *checkpoint.Store, rank int) error {
				testutil.Must(t, s.Save(t.Context(), 10, pieceAt(10, rank, 2).state))
				time.Sleep(time.Second)
				f.disk.Intercept(func(op simdisk.Op) error {
					if op.Name == "write" && strings.Contains(op.Path, broken) {
						return syscall.EIO
					}
					return nil
				})
				start := time.Now()
				err := s.Save(t.Context(), 20, pieceAt(20, rank, 2).state)
				testutil.Equal(t, time.Since(start) < 70*time.Second, true)
				return err
			})
			testutil.WantError(t, errs[0], want)
			testutil.WantIs(t, errs[1], syscall.EIO)
			f.wantFolders("10.a1")
		})
	}
}

func TestEveryWaitNamesWhoIsMissing(t *testing.T) {
	testutil.Slow(t)
	for absent, want := range []string{"rank 0 of 3", "rank 1 of 3"} {
		for _, meeting := range []string{"join", "save"} {
			synctest.Test(t, func(t *testing.T) {
				b := onDisk(simdisk.New())
				savePieces(t, b, 3, 5) // so that the messages of a whole launch lie about
				errs := onRanks(t.Context(), b, world(3), func(s *checkpoint.Store, rank int) error {
					if meeting == "save" {
						testutil.Must(t, s.Save(t.Context(), 10, pieceAt(10, rank, 3).state))
					}
					if rank == absent {
						return nil
					}
					return s.Save(t.Context(), 20, pieceAt(20, rank, 3).state)
				})
				testutil.WantError(t, errs[2], "timed out after 10m0s", want+" to "+meeting)
			})
		}
	}
}

func TestRanksThatDisagreeAreRefused(t *testing.T) {
	shard := func(size, global, offset int, value int8) checkpoint.State {
		data := append(make([]int8, size-1), value)
		return checkpoint.State{"a": checkpoint.Tensors{"w": checkpoint.TensorOf(data, size).ShardOf([]int{global}, []int{offset})}}
	}
	for want, state := range map[string]func(rank int) checkpoint.State{
		`"a" differs`: func(rank int) checkpoint.State { return checkpoint.State{"a": checkpoint.JSON(&rank)} },
		`"a/w" differs`: func(rank int) checkpoint.State {
			return checkpoint.State{"a": checkpoint.Tensors{"w": checkpoint.TensorOf([]int8{int8(rank)})}}
		},
		`only the first has "0"`: func(rank int) checkpoint.State { return checkpoint.State{fmt.Sprint(rank): checkpoint.JSON(new(int))} },
		"do not cover":           func(rank int) checkpoint.State { return shard(2, 5, 3*rank, 0) },
		"[3] at [0] and [3] at":  func(rank int) checkpoint.State { return shard(3, 5, 2*rank, 0) },
		"[5] at [0] overlap":     func(rank int) checkpoint.State { return shard(5, 5, 0, int8(rank)) },
		"rank 1: item":           func(rank int) checkpoint.State { return shard(3, 5, 3*rank, 0) },
	} {
		for _, err := range onRanks(t.Context(), onDisk(simdisk.New()), world(2), func(s *checkpoint.Store, rank int) error {
			return s.Save(t.Context(), 1, state(rank))
		}) {
			testutil.WantError(t, err, want)
		}
	}
	for _, err := range onRanks(t.Context(), onDisk(simdisk.New()), world(2), func(s *checkpoint.Store, rank int) error {
		return s.Save(t.Context(), int64(rank), pieceAt(1, rank, 2).state)
	}) {
		testutil.WantError(t, err, "the steps 0 and 1")
	}
}

func TestScopesAndIteratorStates(t *testing.T) {
	b := onDisk(simdisk.New())
	type own struct {
		Seed, Stat int
		Data       iterstate.State
	}
	state := func(o *own) checkpoint.State {
		return checkpoint.State{
			"seed": checkpoint.PerRank(checkpoint.JSON(&o.Seed)),
			"stat": checkpoint.FromRankZero(checkpoint.JSON(&o.Stat)),
			"data": checkpoint.Iterator(&o.Data),
		}
	}
	got := make([]own, 2)
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(2), func(s *checkpoint.Store, rank int) error {
		data := iterstate.State{Step: 1, Position: 4, Rank: rank, World: 2, LaneCount: 2, Lanes: []iterstate.Lane{{Index: rank, Samples: 2}}}
		err := s.Save(t.Context(), 1, state(&own{10 + rank, 20 + rank, data}))
		_, loadErr := s.Load(t.Context(), state(&got[rank]))
		return errors.Join(err, loadErr)
	})...))
	merged := iterstate.State{Step: 1, Position: 4, World: 1, LaneCount: 2, Lanes: []iterstate.Lane{{Samples: 2}, {Index: 1, Samples: 2}}}
	testutil.Equal(t, got, []own{{10, 20, merged}, {11, 20, merged}})

	for _, n := range []int{1, 3} {
		for _, err := range onRanks(t.Context(), b, world(n), func(s *checkpoint.Store, _ int) error {
			_, err := s.Load(t.Context(), state(new(own)))
			return err
		}) {
			testutil.WantError(t, err, `"seed"`, "each of 2 ranks", fmt.Sprint("restored on ", n))
		}
	}
}

func TestRanksFallBackTogether(t *testing.T) {
	disk := simdisk.New()
	savePieces(t, onDisk(disk), 3, 10, 20)
	failing := disk.Clone()
	for _, name := range []string{"model.r2-0.safetensors", catalog.ManifestName} {
		damaged := disk.Clone()
		testutil.Edit(t, damaged, file(20, name), testutil.FlipBit)
		wantPieces(t, onDisk(damaged), 3, 10)
	}

	// A read that fails on one rank is an error on all.
	failing.Intercept(func(op simdisk.Op) error {
		if op.Name == "read" && op.Path == file(20, "model.r2-0.safetensors") {
			return syscall.EIO
		}
		return nil
	})
	for _, err := range onRanks(t.Context(), onDisk(failing), world(3), func(s *checkpoint.Store, rank int) error {
		_, err := loadPiece(t.Context(), s, rank, 3)
		return err
	}) {
		testutil.WantIs(t, err, syscall.EIO)
	}
}

func TestEachRankMayLoadOtherPartsOfACheckpoint(t *testing.T) {
	b := onDisk(simdisk.New())
	savePieces(t, b, 12, 10)
	w, whole := pieceAt(-1, 1, 2), map[string]checkpoint.RawTensor{}
	var rate int64
	states := []checkpoint.State{
		{"rate": checkpoint.JSON(&rate)},
		{"model": checkpoint.Tensors{"w": w.state["model"].(checkpoint.Tensors)["w"]}},
		{"model": checkpoint.TensorFuncs(func() (checkpoint.Tensors, error) { return nil, nil }, func(ts map[string]checkpoint.RawTensor) error { whole = ts; return nil })},
	}
	load := func(s *checkpoint.Store, rank int) error {
		_, err := s.Load(t.Context(), states[rank], checkpoint.Partial())
		return err
	}
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(3), load)...))
	testutil.Equal(t, rate, 10)
	testutil.Equal(t, w.shard, pieceAt(10, 1, 2).shard)
	testutil.Equal(t, []byte{whole["base"].Data[0], whole["base"].Data[4*59]}, []byte{0, 59})

	states[1] = checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(make([]int32, 12))}}
	for _, err := range onRanks(t.Context(), b, world(3), load) {
		testutil.WantError(t, err, "rank 1", "I32 [2 6] in the checkpoint, but I32 [12]")
		testutil.WantIs(t, err, guard.ErrRefused)
	}
}

func TestAWaitingRankLogsWhoIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, logs := onDisk(simdisk.New()), make([]testutil.Buffer, 4)
		var all sync.WaitGroup
		for rank := range logs {
			all.Go(func() {
				s, err := checkpoint.Open(t.Context(), b, checkpoint.Options{Rank: rank, World: 4, Logger: logs[rank].Warnings()})
				testutil.Must(t, err)
				for step := range int64(2) {
					if rank == 1 {
						time.Sleep(10 * time.Second)
					}
					testutil.Must(t, s.Save(t.Context(), step, pieceAt(step, rank, 4).state))
				}
			})
		}
		all.Wait()
		for _, rank := range []int{0, 3} {
			testutil.WantText(t, logs[rank].String(), "waiting for rank 1 of 4 to join", "waiting for rank 1 of 4 to save")
		}
	})
}

func TestAPassingFaultOrAReaderDisturbsNoSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New()
		var seen sync.Map
		testutil.Must(t, errors.Join(onRanks(t.Context(), onDisk(disk), world(2), func(s *checkpoint.Store, rank int) error {
			err := s.Save(t.Context(), 10, pieceAt(10, rank, 2).state)
			if rank == 0 { // The other rank is waiting in its next save.
				time.Sleep(time.Second)
				wantPieces(t, onDisk(disk), 2, 10)
				disk.Intercept(func(op simdisk.Op) error {
					if _, again := seen.LoadOrStore(op, true); !again && strings.Contains(op.Path, "/ranks/") && !strings.Contains(op.Path, "/.") {
						return syscall.EIO
					}
					return nil
				})
			}
			return errors.Join(err, s.Save(t.Context(), 20, pieceAt(20, rank, 2).state), s.Save(t.Context(), 30, pieceAt(30, rank, 2).state))
		})...))
	})
}

func TestOneRanksVetoHoldsForAll(t *testing.T) {
	var calls atomic.Int64
	opts := checkpoint.Options{World: 2, Keep: 1, Healthy: func() error {
		if calls.Add(1) == 3 {
			return errors.New("NaN")
		}
		return nil
	}}
	f := open(t, simdisk.New(), 0)
	for _, err := range onRanks(t.Context(), onDisk(f.disk), opts, func(s *checkpoint.Store, rank int) error {
		testutil.Must(t, s.Save(t.Context(), 10, pieceAt(10, rank, 2).state))
		return s.Save(t.Context(), 20, pieceAt(20, rank, 2).state)
	}) {
		testutil.WantIs(t, err, checkpoint.ErrVetoed)
	}
	f.wantFolders("10.a1")
}

// A spoiler fails the first upload of rank 1's tensors, as S3 does with a 409.
type spoiler struct {
	storage.Backend
	spoilt *atomic.Bool
}

func (s spoiler) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	if strings.HasSuffix(name, "r1-0.safetensors") && !s.spoilt.Swap(true) {
		return guard.ErrStartAgain
	}
	return s.Backend.Create(ctx, name, write)
}

func TestASaveStartsASpoiltUploadAgain(t *testing.T) {
	b := spoiler{onDisk(simdisk.New()), new(atomic.Bool)}
	savePieces(t, b, 2, 1)
	testutil.Equal(t, b.spoilt.Load(), true)
	wantPieces(t, b, 2, 1)
}
