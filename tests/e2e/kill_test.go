package e2e_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func realJob(dir string, mode cairn.ResumeMode) job {
	// The journal is small enough to flush, compact and trim between kills.
	j := newJob(nil, cairn.Options{Resume: mode, SaveEvery: 7, Keep: 1, JournalBytes: 64 << 10})
	if mode == cairn.FromCursor {
		j.opts.SaveEvery = 50
	}
	j.dir, j.src = dir, loader.From(numbers(1000)).Shuffle(1).Repeat(loader.Forever)
	if filepath.Base(dir) == "stream" {
		odd := loader.From(numbers(300)).Filter(func(id int64) bool { return id%2 == 1 }).Repeat(loader.Forever)
		j.src = loader.Mix(1, loader.Part[int64]{Name: "all", Weight: 2, Source: j.src}, loader.Part[int64]{Name: "odd", Weight: 1, Source: odd})
		j.src = j.src.ShuffleWindow(10, 1)
	}
	return j
}

// work is a job in a process of its own. Its arguments are the folder, the
// mode, MaxSteps, and a seed for its loader's settings. It prints a line when it
// is about to open the run, each batch, and its weights if it gets to the end.
func work(args []string) error {
	var n [3]int
	for i := range n {
		n[i], _ = strconv.Atoi(args[i+1])
	}
	j := realJob(args[0], cairn.ResumeMode(n[0]))
	j.opts.MaxSteps, j.load.Workers, j.load.Prefetch = int64(n[1]), n[2]%4, n[2]%9
	j, log := j.logged()
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
		if log.String() != "" {
			return errors.New(log.String()) // A kill must never look like damage.
		}
		_, err := fmt.Println(b.Step, b.Data)
		time.Sleep(100 * time.Microsecond)
		return err
	}
	fmt.Println("opening")
	res := j.launch(context.Background())
	if errors.Is(res.err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	}
	fmt.Println(res.weights)
	return res.err
}

// A history checks the batches that the launches of a job print.
type history struct {
	t       *testing.T
	job     job
	batches []string // of an unbroken run
	unread  *loader.Loader[[]int64]
	last    int64 // the last step printed
}

// newHistory takes "indexed" or "stream" for the kind of source.
func newHistory(t *testing.T, kind string, mode cairn.ResumeMode) *history {
	j := realJob(filepath.Join(t.TempDir(), kind), mode)
	data, err := loader.New(j.src, loader.Options{Batch: j.load.Batch})
	testutil.Must(t, err)
	t.Cleanup(func() { _ = data.Close() })
	return &history{t: t, job: j, unread: data}
}

// launch runs the job and, some time after it has printed some batches, sends a
// signal to its process group. It returns the first step, or 0, and the rest of
// what the process left.
func (h *history) launch(seed int, maxSteps int64, batches int, delay time.Duration, sig syscall.Signal) (first int64, weights string, state *os.ProcessState) {
	t := h.t
	cmd := testutil.Child(t, "work", h.job.dir, fmt.Sprint(int(h.job.opts.Resume)), fmt.Sprint(maxSteps), fmt.Sprint(seed))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var stderr testutil.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())

	for lines, n := bufio.NewScanner(out), 0; lines.Scan(); n++ {
		if n == batches {
			time.Sleep(delay)
			testutil.Must(t, syscall.Kill(-cmd.Process.Pid, sig))
		}
		var step int64
		if _, err := fmt.Sscan(lines.Text(), &step); err != nil {
			weights = lines.Text()
			continue
		}
		testutil.Equal(t, lines.Text(), h.batch(step))
		if first == 0 {
			first = step
		} else {
			testutil.Equal(t, step, h.last+1)
		}
		h.last = step
	}
	_ = cmd.Wait()
	testutil.Equal(t, stderr.String(), "")
	return first, weights, cmd.ProcessState
}

func (h *history) batch(step int64) string {
	for int64(len(h.batches)) < step {
		b, err := h.unread.Next(h.t.Context())
		testutil.Must(h.t, err)
		h.batches = append(h.batches, fmt.Sprint(b.Step, " ", b.Data))
	}
	return h.batches[step-1]
}

// finish lets the job run to an end, and checks its weights.
func (h *history) finish() (first int64) {
	steps := h.last + 10
	first, weights, state := h.launch(0, steps, -1, 0, 0)
	testutil.Equal(h.t, state.ExitCode(), 0)
	testutil.Equal(h.t, h.last, steps)
	if h.job.opts.Resume == cairn.FromCheckpoint {
		testutil.Equal(h.t, weights, fmt.Sprint(h.job.reference(h.t, steps)))
	}
	return first
}

func TestSurvivesAHundredKills(t *testing.T) { survive(t, "indexed", 100) }

func TestAStreamSurvivesKills(t *testing.T) { survive(t, "stream", 30) }

func survive(t *testing.T, kind string, kills int) {
	testutil.Slow(t)
	for _, mode := range modes {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			h := newHistory(t, kind, mode)
			rng := rand.New(rand.NewPCG(uint64(mode), 1))
			for kill := range kills {
				// A third of the kills fall into the recovery.
				batches, delay := rng.IntN(60), time.Duration(rng.IntN(3000))*time.Microsecond
				if rng.IntN(3) == 0 {
					batches, delay = 0, 10*delay
				}
				inHand := h.last
				first, _, state := h.launch(kill, 0, batches, delay, syscall.SIGKILL)
				testutil.Equal(t, state.String(), "signal: killed")

				oldest := inHand
				if mode == cairn.FromCheckpoint {
					oldest = (inHand-1)/7*7 + 1
				}
				if first != 0 && (first < oldest || first > inHand+1) {
					t.Fatalf("launch %d began at step %d, after step %d was in hand", kill, first, inHand)
				}
			}
			h.finish()
			t.Logf("%d steps", h.last)
		})
	}
}

func TestSIGTERMToTheGroupCountsConsumedBatchesOnly(t *testing.T) {
	h := newHistory(t, "stream", cairn.FromCheckpoint)
	const deepPrefetch = 35
	_, _, state := h.launch(deepPrefetch, 0, 10, 0, syscall.SIGTERM)
	testutil.Equal(t, state.ExitCode(), cairn.ExitPreempted)
	done := h.last
	testutil.Equal(t, h.finish(), done+1)
}
