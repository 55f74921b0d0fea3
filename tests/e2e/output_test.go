package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// writeRows fills more than the buffer in step 2, so that a part reaches the file early.
func writeRows(out io.Writer, b loader.Batch[[]int64]) (err error) {
	for _, id := range b.Data {
		_, err = fmt.Fprintln(out, id)
	}
	if err == nil && b.Step == 2 {
		_, err = io.WriteString(out, strings.Repeat("\n", 65<<10))
	}
	return err
}

// writing returns the job with each step writing its samples before its hook runs.
func (j job) writing() job {
	var out io.Writer
	hook := j.hook
	j.setUp = func(run *cairn.Run) { out = run.Output("rows.txt") }
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if err := writeRows(out, b); err != nil || hook == nil {
			return err
		}
		return hook(run, b)
	}
	return j
}

// rowsIn returns the rows in all ranks' files, sorted.
func rowsIn(t *testing.T, disk afero.Fs, dir string) (rows []int64) {
	t.Helper()
	paths, err := afero.Glob(disk, filepath.Join(dir, "output", "rows.rank-*.txt"))
	testutil.Must(t, err)
	for _, path := range paths {
		text, err := afero.ReadFile(disk, path)
		testutil.Must(t, err)
		for word := range strings.FieldsSeq(string(text)) {
			row, err := strconv.ParseInt(word, 10, 64)
			testutil.Must(t, err)
			rows = append(rows, row)
		}
	}
	slices.Sort(rows)
	return rows
}

func TestEveryRowIsWrittenOnceAfterAnyPowerCutOrFault(t *testing.T) {
	testutil.Slow(t)
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			on := func(disk *simdisk.Disk) job {
				j := newJob(disk, cairn.Options{Resume: mode, SaveEvery: 3, JournalBytes: 64 << 10, Signals: []os.Signal{}})
				j.src, j.load = loader.From(numbers(10)), loader.Options{Batch: 2}
				return j
			}
			live := func(disk *simdisk.Disk) {
				on(disk).breakingAt(2).writing().launch(t.Context())
				on(disk).writing().launch(t.Context())
			}
			wantAll := func(disk *simdisk.Disk, when string) {
				if err := on(disk).writing().launch(t.Context()).err; err != nil {
					t.Fatalf("%s: %v", when, err)
				}
				if rows := rowsIn(t, disk, simDir); !slices.Equal(rows, upTo(10)) {
					t.Fatalf("%s: the rows are %v", when, rows)
				}
			}
			disk := simdisk.New()
			moments := simdisk.Moments(disk, func() int { return 0 }, func() { live(disk) })
			for i, m := range moments {
				// The other operations are swept without an output.
				if path := m.Before.Path; i < len(moments)-1 && !strings.Contains(path, "output") && !strings.Contains(path, "cursor") && !strings.Contains(path, "manifest") {
					continue
				}
				for _, loss := range simdisk.Losses(uint64(i)) {
					wantAll(m.Disk.PowerCut(loss), fmt.Sprintf("cut before %v with %+v", m.Before, loss))
				}
			}
			simdisk.Faults(func(fault *simdisk.Fault) {
				disk := simdisk.New()
				disk.Intercept(func(op simdisk.Op) error {
					if !strings.Contains(op.Path, "output") {
						return nil
					}
					return fault.Intercept(op)
				})
				live(disk)
				wantAll(disk.PowerCut(simdisk.Losses(1)[0]), fault.String())
			})
		})
	}
}

// writing returns the team with each rank writing its samples, and breaking in some step.
func (m team) writing(breaks ...int64) team {
	var outputs sync.Map
	m.setUp = func(run *cairn.Run) { outputs.Store(run.Rank(), run.Output("rows.txt")) }
	m.step = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		out, _ := outputs.Load(run.Rank())
		if err := writeRows(out.(io.Writer), b); err != nil || run.Rank() >= len(breaks) || b.Step < breaks[run.Rank()] {
			return err
		}
		return errBreak
	}
	return m
}

func TestEveryRowIsWrittenOnceAsTheWorldChanges(t *testing.T) {
	testutil.Slow(t)
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(seed, 1))
			m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
			m.src = loader.From(numbers(400)).Shuffle(seed)
			for launch := range int64(6) {
				// Some ranks get nowhere, and sometimes all stop at one step.
				breaks := slices.Repeat([]int64{2 + 3*launch}, 1+rng.IntN(4))
				for rank := 0; rank < len(breaks) && launch%2 == int64(seed%2); rank++ {
					breaks[rank] = rng.Int64N(4 + 3*launch)
				}
				m.writing(breaks...).want(len(breaks), errBreak)
			}
			m.writing().want(1+rng.IntN(4), nil)
			testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(400))
		})
	}
}

func TestCursorsDoNotOutliveTheOutputThatTheyTellOf(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	m.writing(8, 4).want(2, errBreak)
	m.writing(1).want(1, errBreak)
	m.writing().want(2, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(120))
}

func TestOutputSurvivesTheLossOfTheCheckpointThatChangedTheWorld(t *testing.T) {
	for _, lose := range []func(manifest string){
		func(manifest string) { testutil.Edit(t, afero.NewOsFs(), manifest, testutil.FlipBit) },
		func(manifest string) { testutil.Must(t, os.RemoveAll(filepath.Dir(manifest))) },
	} {
		m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
		m.src = loader.From(numbers(120))
		m.writing(4, 4, 4).want(3, errBreak)
		m.writing(7).want(1, errBreak)
		lose(filepath.Join(m.dir, "checkpoints", "step-000000003.a2", "manifest.json"))
		m.writing().want(1, nil)
		testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(120))
	}
}

func TestASkipReachesRanksThatHavePassedIt(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	m.writing(8, 4).want(2, errBreak)
	run, err := repair.Open(t.Context(), m.dir, testutil.Unheard)
	testutil.Must(t, err)
	skipped, err := run.Skip(t.Context(), repair.Span{First: 4, Last: 4})
	testutil.Must(t, errors.Join(err, run.Close()))
	testutil.Equal(t, skipped.FromCheckpoint, true)
	m.writing(2, 6).want(2, errBreak)
	m.writing().want(2, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), slices.Delete(upTo(120), 36, 48))
}

func TestMistakesWithTheOutputLoseNoRow(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{Resume: cairn.FromCursor})
	j.src = loader.From(numbers(20))
	j.breakingAt(3).writing().want(t, 1, 3, errBreak)
	testutil.Equal(t, rowsIn(t, j.disk, simDir), upTo(8))

	j.wantRefusal(t, `has the output "rows.txt"`)
	for name, want := range map[string]string{"other.txt": `has the output "rows.txt"`, "../rows.txt": "without a folder"} {
		j.setUp = func(run *cairn.Run) {
			_, err := io.WriteString(run.Output(name), "x")
			testutil.WantError(t, err, "only within a step")
		}
		j.wantRefusal(t, want)
	}
	testutil.Edit(t, j.disk, simDir+"/output/rows.rank-0.txt", func(text []byte) []byte { return text[:5] })
	err := j.writing().launch(t.Context()).err
	testutil.WantIs(t, err, checkpoint.ErrDamaged)
	testutil.WantError(t, err, "rows.rank-0.txt", "it has 5 bytes")
}

func TestASkipSeesTheRanksOfAnEarlierWorld(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	m.writing(2, 8).want(2, errBreak)
	// A launch on one rank records itself, and dies.
	dir, err := storage.Dir(m.dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
	testutil.Must(t, err)
	_, err = store.Begin(t.Context())
	testutil.Must(t, errors.Join(err, store.Close()))

	testutil.Must(t, m.skip(4, 4))
	m.writing().want(2, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), slices.Delete(upTo(120), 36, 48))
}

func TestARankThatOutlivesItsWorldKeepsTheNextFromStarting(t *testing.T) {
	testutil.Slow(t)
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	old := m.writing(2, 5)
	write := old.step
	var early error
	old.step = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		if run.Rank() == 1 && b.Step == 3 {
			early = m.writing().launch(1)[0].err // which waits for the lock of rank 0
		}
		return write(run, b)
	}
	old.want(2, errBreak)
	m.writing().want(1, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(120))
	testutil.WantError(t, early, "ranks that this attempt lacks", "in use by")
}

func TestRowsOfTheOldDataOutlastAnAcceptance(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	m.writing(4).want(1, errBreak)
	testutil.Must(t, m.accept(true))
	m.src = loader.FromSlice(upTo(60)[36:])
	m.writing(5).want(1, errBreak)
	testutil.Must(t, os.RemoveAll(filepath.Join(m.dir, "journal")))
	m.writing().want(1, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(60))
}

func TestCheckpointsThatArePutBackSaveTheOutput(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120))
	m.writing(4).want(1, errBreak)
	checkpoints, aside := filepath.Join(m.dir, "checkpoints"), filepath.Join(t.TempDir(), "aside")
	testutil.Must(t, os.Rename(checkpoints, aside))
	m.writing().want(1, checkpoint.ErrDamaged)
	testutil.Must(t, os.Rename(aside, checkpoints))
	m.writing().want(1, nil)
	testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), upTo(120))
}

func TestEveryRowOfAnUnevenStreamIsWrittenOnceWhateverHappens(t *testing.T) {
	testutil.Slow(t)
	keep := func(id int64) bool { return id%4 == 0 || id%4 == 1 && id < 200 || id%4 == 2 && id < 60 }
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(seed, 2))
			m := newTeam(t, cairn.Options{Resume: modes[seed%2], SaveEvery: 3, Keep: checkpoint.KeepAll})
			m.src, m.load.UnevenEnds = loader.From(numbers(300)).Filter(keep), true
			for range 6 {
				world := 1 + rng.IntN(4)
				m.opts.MaxSteps = slices.Max(append(m.saved(), 0)) + 1 + rng.Int64N(7)
				m.writing().wantToEnd(world)
				saved := m.saved()
				switch rng.IntN(4) {
				case 0:
					_ = m.rollBack(saved[rng.IntN(len(saved))])
				case 1:
					testutil.Must(t, os.RemoveAll(filepath.Join(m.dir, "journal", fmt.Sprint("rank-", rng.IntN(world)))))
					fallthrough
				case 2:
					if len(saved) > 1 {
						folders, err := filepath.Glob(filepath.Join(m.dir, "checkpoints", fmt.Sprintf("step-%09d.*", slices.Max(saved))))
						testutil.Must(t, err)
						testutil.Must(t, os.RemoveAll(slices.Max(folders)))
					}
				}
			}
			m.opts.MaxSteps = 0
			m.writing().wantToEnd(1 + rng.IntN(4))
			testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), slices.DeleteFunc(upTo(300), func(id int64) bool { return !keep(id) }))
		})
	}
}

func TestOnlyTheStepsInFlightAreRepeatedWhateverChanges(t *testing.T) {
	testutil.Slow(t)
	keep := func(id int64) bool { return id%4 == 0 || id%4 == 1 && id < 500 || id%8 == 2 && id < 100 }
	sources := []struct {
		src  loader.Source[int64]
		want []int64
	}{
		{loader.From(numbers(300)).Shuffle(1), upTo(300)},
		{loader.From(numbers(900)).Filter(keep), slices.DeleteFunc(upTo(900), func(id int64) bool { return !keep(id) })},
		{loader.From(numbers(300)).ShuffleWindow(16, 1), upTo(300)},
	}
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(seed, 3))
			m := newTeam(t, cairn.Options{Resume: cairn.FromCursor, SaveEvery: cairn.Never})
			m.src, m.load.Tail = sources[seed%3].src, []loader.Tail{loader.KeepTail, loader.PadTail}[seed/3%2]
			var done []int64
			for launch := range 6 {
				world := 1 + rng.IntN(4)
				m.load.Batch = world * (1 + rng.IntN(4))
				outs, left, shares := make([]io.Writer, world), make([]int, world), make([][]int64, world)
				for rank := range left {
					left[rank] = rng.IntN(8) + 1000*(launch/5)
				}
				m.setUp = func(run *cairn.Run) { outs[run.Rank()] = run.Output("rows.txt") }
				// A rank that is left alone would wait for the others.
				ctx, cancel := context.WithCancel(t.Context())
				var stopped atomic.Int32
				m.step = func(run *cairn.Run, b loader.Batch[[]int64]) error {
					rank := run.Rank()
					testutil.Equal(t, len(b.Data) <= m.load.Batch/world, true)
					b.Data = b.Data[:len(b.IDs)]
					if err := writeRows(outs[rank], b); err != nil {
						return err
					}
					if left[rank]--; left[rank] < 0 {
						if stopped.Add(1) == 1 {
							time.AfterFunc(500*time.Millisecond, cancel)
						}
						return errBreak
					}
					shares[rank] = append(shares[rank], b.Data...)
					return nil
				}
				for _, s := range m.launchIn(ctx, world, func() {}) {
					if s.err != nil && !errors.Is(s.err, errBreak) && !errors.Is(s.err, context.Canceled) {
						t.Fatal(s.err)
					}
				}
				cancel()
				done = slices.Sorted(slices.Values(slices.Concat(done, slices.Concat(shares...))))
				testutil.Equal(t, rowsIn(t, afero.NewOsFs(), m.dir), done)
			}
			testutil.Equal(t, done, sources[seed%3].want)
		})
	}
}

func TestDamagedOutputIsFoundAndNotBuiltOn(t *testing.T) {
	for name, damage := range map[string]func(path string){
		"fail their checksum": func(path string) {
			testutil.Edit(t, afero.NewOsFs(), path, func(b []byte) []byte { clear(b[len(b)-9 : len(b)-2]); return b })
		},
		"steps that are done wrote": func(path string) { testutil.Must(t, os.Truncate(path, 100)) },
		"it has 0 bytes":            func(path string) { testutil.Must(t, os.Remove(path)) },
	} {
		for _, breakAt := range []int64{0, 9} { // in the checkpoint, or only in the cursor
			j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor, MaxSteps: 10}).breakingAt(breakAt).writing()
			_ = j.launch(t.Context())
			faults := func() string {
				run, err := inspect.OpenRun(t.Context(), j.dir)
				testutil.Must(t, err)
				report, err := run.Verify(t.Context(), nil)
				testutil.Must(t, err)
				return fmt.Sprint(report.OK, report.Parts)
			}
			testutil.WantText(t, faults(), "true", "output/rows.rank-0.txt")
			path := filepath.Join(j.dir, "output", "rows.rank-0.txt")
			testutil.Edit(t, afero.NewOsFs(), path, func(b []byte) []byte { return append(b, '\n') })
			testutil.WantText(t, faults(), fmt.Sprint(breakAt != 0)) // A killed step may leave more.
			damage(path)
			testutil.WantText(t, faults(), "false", name)
			j.opts.MaxSteps = 12
			j.wantRefusal(t, "rows.rank-0.txt", "damaged", name)
		}
	}
}

func TestOutputThatIsDeletedUnderTheJobFailsIt(t *testing.T) {
	j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor, MaxSteps: 10})
	j = j.at(5, func(*cairn.Run) error { return os.RemoveAll(filepath.Join(j.dir, "output")) }).writing()
	j.want(t, 1, 10, fs.ErrNotExist)
}

func TestASupersededJobCannotDamageTheOutput(t *testing.T) {
	for _, goesOn := range []bool{false, true} {
		j := onRealDisk(t, cairn.Options{Resume: cairn.FromCursor})
		j.src, j.load = loader.From(numbers(400)), loader.Options{Batch: 4}
		// Its rows are longer than its successor's, so that any which got through would show.
		var out io.Writer
		old := j
		old.setUp = func(run *cairn.Run) { out = run.Output("rows.txt") }
		old.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
			if b.Step == 10 {
				// This is how a machine that does not share the locks finds the folder.
				for _, lock := range []string{"job.lock", "journal/rank-0/LOCK"} {
					testutil.Must(t, os.Remove(filepath.Join(j.dir, lock)))
				}
				alias := filepath.Join(t.TempDir(), "alias") // pebble knows the locks of its own process by name.
				testutil.Must(t, os.Symlink(j.dir, alias))
				successor := j.writing()
				successor.dir = alias
				successor.want(t, 10, 100, nil)
				if !goesOn {
					return errors.Join(writeRows(out, b), errBreak)
				}
			}
			_, err := io.WriteString(out, " \n")
			return errors.Join(err, writeRows(out, b))
		}
		testutil.Equal(t, old.launch(t.Context()).err != nil, true)
		testutil.Equal(t, rowsIn(t, afero.NewOsFs(), j.dir), upTo(400))
		j.writing().wantNoStep(t)
	}
}
