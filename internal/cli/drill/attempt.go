package drill

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/drillplan"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
)

// attempt runs the command until all ranks have stored their traces, and then kills it.
func (d *drill) attempt(ctx context.Context, plan drillplan.Plan) (trace, error) {
	d.attempts++
	plan.Traces = filepath.Join(d.scratch, fmt.Sprint("attempt-", d.attempts))
	if err := os.Mkdir(plan.Traces, 0o777); err != nil {
		return nil, err
	}
	var started []process
	defer func() {
		d.tree.Kill()
		for _, p := range started {
			<-p.Exited()
		}
	}()
	port := ranks.MasterPort(ctx)
	for rank := range max(d.Ranks, 1) {
		p, err := d.start(plan, rank, port)
		if err != nil {
			return nil, err
		}
		started = append(started, p)
	}
	defer guard.Remind(func(waited time.Duration) {
		d.Log(fmt.Sprintf("waiting for the trainer, for %v so far", waited))
	})()

	for {
		if t, err := readTrace(plan); !errors.Is(err, fs.ErrNotExist) {
			return t, err
		}
		for _, p := range started {
			if guard.IsClosed(p.Exited()) {
				return nil, p.explainEnd(plan)
			}
		}
		select {
		case <-ctx.Done():
			return nil, errors.New("the drill was interrupted")
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// A process is one copy of the command.
type process struct {
	*subprocess.Process
	cmd *exec.Cmd
	log string // the file with its output
}

func (d *drill) start(plan drillplan.Plan, rank int, masterPort string) (p process, err error) {
	p.cmd, p.log = exec.Command(d.Command[0], d.Command[1:]...), filepath.Join(plan.Traces, fmt.Sprintf("rank-%d.log", rank))
	p.cmd.Env = append(p.cmd.Environ(), plan.Environment())
	if d.Ranks > 0 {
		p.cmd.Env = append(p.cmd.Env, ranks.LocalEnvironment(rank, d.Ranks, masterPort)...)
	}
	log, err := os.Create(p.log)
	if err != nil {
		return p, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.Process, err = d.tree.Start(p.cmd)
	return p, err
}

func (p process) explainEnd(plan drillplan.Plan) error {
	const shown = 1000 // A panic gives its cause first, and then every stack.
	why := fmt.Sprintf("the trainer has ended before step %d (%v)", plan.HoldAt, p.cmd.ProcessState)
	if runs, _ := os.ReadDir(plan.Runs); len(runs) == 0 {
		why = fmt.Sprintf("the command has ended without opening a run with cairn.Open (%v)", p.cmd.ProcessState)
	} else if p.cmd.ProcessState.Success() {
		why += ": if it leaves its loop by itself, ask for fewer --steps"
	}
	output, _ := os.ReadFile(p.log)
	output = regexp.MustCompile(regexp.QuoteMeta(plan.Runs)+"/[0-9a-f]+").ReplaceAll(output, []byte("RUN"))
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	if len(output) == 0 {
		return errors.New(why)
	}
	return fmt.Errorf("%s; its output ends with:\n%s", why, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}

// readTrace fails with [fs.ErrNotExist] until all ranks have stored theirs.
func readTrace(plan drillplan.Plan) (t trace, err error) {
	for rank := 0; rank == 0 || rank < t[0][0].World; rank++ {
		lines, err := plan.ReadTrace(rank)
		if err != nil {
			return nil, err
		}
		t = append(t, lines)
	}
	return t, nil
}
