package soak

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/lockstep"
)

// A plan says when to kill: some time after the victim's nth event of a kind. Tied to events, the
// kills reach every part of an attempt, however fast the machine is.
type plan struct {
	Victim int
	After  kind
	Nth    int
	Delay  time.Duration
	// AtPrune then has the kill wait for a commit, since pruning is too brief to hit often by chance.
	AtPrune bool
	// AtEnd has the last step take the place of an event that has not come by then.
	AtEnd bool
	// Others is how long the other ranks outlive the victim. If zero, all are killed together.
	Others time.Duration
}

func randomPlan(rng *rand.Rand, world int) plan {
	p := plan{Victim: rng.IntN(world), Nth: 1, AtEnd: rng.IntN(4) > 0, Delay: randomDelay(rng)}
	switch p.After = pick(rng, spawned, opening, resuming, resuming, stepped, stepped, saving, saving, saving); p.After {
	case stepped:
		p.Nth += rng.IntN(2 * saveEvery)
	case saving:
		p.Nth += rng.IntN(2)
		if rng.IntN(3) == 0 {
			p.AtPrune, p.Delay = true, 0
		}
	}
	if world > 1 && rng.IntN(2) == 0 {
		p.Others = randomDelay(rng)
	}
	return p
}

// randomDelay is from 0.1 to 100 ms, with each order of magnitude equally likely.
func randomDelay(rng *rand.Rand) time.Duration {
	return time.Duration(float64(100*time.Microsecond) * math.Pow(1000, rng.Float64()))
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// An attempt is the processes of all ranks, and what has become of them.
type attempt struct {
	settings
	plan

	ranks  []*exec.Cmd
	exited []chan struct{}
	events []event
	// folders is what the run's checkpoints were just after the victim had died.
	folders []folder
}

// A folder is a checkpoint's, which may be unfinished or half deleted.
type folder struct {
	step      int
	committed bool
}

// run starts the ranks, follows the plan, and returns once all ranks have exited. It
// fails if they print anything but events, or a warning: a kill must never look like damage.
func (a *attempt) run(t *testing.T) {
	barrier := lockstep.StartBarrier(t, a.World, func(int) {})
	a.Barrier = barrier.Address()
	output := a.start(t)
	defer output.Close()
	hung := time.AfterFunc(2*time.Minute, func() { a.signalAll(syscall.SIGQUIT) }) // They print their stacks.
	defer hung.Stop()

	var killer sync.WaitGroup
	fire, seen := sync.OnceFunc(func() { killer.Go(a.kill) }), 0
	note := func(e event) {
		a.events = append(a.events, e)
		if e.Rank != a.Victim {
			return
		}
		if e.Kind == a.After {
			seen++
		}
		if a.Nth > 0 && seen == a.Nth || a.AtEnd && e.Step == lastStep {
			fire()
		}
	}
	note(event{Kind: spawned, Rank: a.Victim})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var e event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil || e.Level != "" && e.Level != "INFO" && e.Waited == 0 && e.Kind != passedOver {
			t.Error(lines.Text())
		}
		note(e)
	}
	killer.Wait()
	for _, exited := range a.exited {
		<-exited
	}
	barrier.Stop(t)
}

// start returns the output of all ranks.
func (a *attempt) start(t *testing.T) *os.File {
	output, input, err := os.Pipe()
	testutil.Must(t, err)
	defer input.Close()
	encoded, err := json.Marshal(a.settings)
	testutil.Must(t, err)
	for rank := range a.World {
		cmd, exited := testutil.Child(t, "train", string(encoded), fmt.Sprint(rank)), make(chan struct{})
		cmd.Stdout, cmd.Stderr = input, input
		testutil.Must(t, cmd.Start())
		a.ranks, a.exited = append(a.ranks, cmd), append(a.exited, exited)
		go func() {
			defer close(exited)
			_ = cmd.Wait() // Its state is read later.
		}()
	}
	return output
}

func (a *attempt) kill() {
	time.Sleep(a.Delay)
	for a.AtPrune && !a.prunes(checkpointFolders(a.Dir)) && !guard.IsClosed(a.exited[a.Victim]) {
		time.Sleep(50 * time.Microsecond)
	}
	_ = a.ranks[a.Victim].Process.Kill()
	if a.Others == 0 {
		a.signalAll(syscall.SIGKILL)
	}
	<-a.exited[a.Victim]
	a.folders = checkpointFolders(a.Dir)
	time.Sleep(a.Others)
	a.signalAll(syscall.SIGKILL)
}

func (a *attempt) signalAll(sig syscall.Signal) {
	for _, cmd := range a.ranks {
		_ = cmd.Process.Signal(sig) // It may have exited.
	}
}

// killed reports whether a rank has died of SIGKILL, which thus hit a live process.
func (a *attempt) killed(rank int) bool {
	status, ok := a.ranks[rank].ProcessState.Sys().(syscall.WaitStatus)
	return ok && status.Signal() == syscall.SIGKILL
}

func (a *attempt) succeeded() bool {
	return !slices.ContainsFunc(a.ranks, func(cmd *exec.Cmd) bool { return !cmd.ProcessState.Success() })
}

// prunes reports whether a save has been committed, and has yet to delete an older checkpoint.
func (s settings) prunes(folders []folder) bool {
	return len(folders) > s.Keep && folders[len(folders)-1].committed
}

// checkpointFolders returns them oldest first.
func checkpointFolders(dir string) (folders []folder) {
	paths, _ := filepath.Glob(filepath.Join(dir, "checkpoints", "step-*"))
	for _, path := range paths {
		_, err := os.Stat(filepath.Join(path, "manifest.json"))
		f := folder{committed: err == nil}
		_, _ = fmt.Sscanf(filepath.Base(path), "step-%d.", &f.step)
		folders = append(folders, f)
	}
	return folders
}
