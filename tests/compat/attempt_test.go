package compat_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"launch": func(args []string) error {
		var l launch
		if err := json.Unmarshal([]byte(args[0]), &l); err != nil {
			return err
		}
		story, err := l.run(context.Background(), ".")
		fmt.Print(story)
		return err
	}})
}

// A launch is one start of a job on the run in the folder "run". Its ranks are goroutines.
type launch struct {
	Job          string
	World, Batch int
	Steps        int64
	// Fatal has for each rank the step that it never finishes. Once all are there, the
	// process gets SIGKILL.
	Fatal []int64
}

func (l launch) String() string {
	text, _ := json.Marshal(l)
	return string(text)
}

// kill runs a launch with fatal steps in a process of its own.
func (l launch) kill(t *testing.T, dir string) {
	cmd := testutil.Child(t, "launch", l.String())
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	testutil.WantError(t, fmt.Errorf("%w: %s", err, out), "signal: killed")
}

// finish runs a launch to its end, and returns all that its ranks saw.
func (l launch) finish(t *testing.T, dir string) string {
	story, err := l.run(t.Context(), dir)
	testutil.Must(t, err)
	return story
}

func (l launch) run(ctx context.Context, dir string) (string, error) {
	var ranks, doomed sync.WaitGroup
	doomed.Add(l.World)
	die := func() {
		doomed.Done()
		doomed.Wait()
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		time.Sleep(time.Hour)
	}
	stories, errs := make([]string, l.World), make([]error, l.World)
	for rank := range l.World {
		ranks.Go(func() {
			var story strings.Builder
			errs[rank] = l.runRank(ctx, dir, rank, &story, die)
			stories[rank] = story.String()
		})
	}
	ranks.Wait()
	return strings.Join(stories, ""), errors.Join(errs...)
}

func (l launch) runRank(ctx context.Context, dir string, rank int, story io.Writer, die func()) (err error) {
	j, err := newJob(l.Job, dir)
	if err != nil {
		return err
	}
	var warnings testutil.Buffer
	opts := j.options
	opts.MaxSteps, opts.Rank, opts.World, opts.RankTimeout, opts.Logger = l.Steps, rank, l.World, time.Minute, warnings.Warnings()
	data, err := loader.New(j.source, loader.Options{Batch: l.Batch})
	if err != nil {
		return err
	}
	defer data.Close()
	run, err := cairn.Open(ctx, filepath.Join(dir, "run"), opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close(), unexpected(warnings.String())) }()
	j.model.track(run)
	output := io.Discard
	if j.writes {
		output = run.Output("samples.txt")
	}
	if _, err := cairn.Start(ctx, run, data); err != nil {
		return err
	}

	fmt.Fprintf(story, "rank %d of %d goes on after step %d with %v\n", rank, l.World, run.Step(), j.model)
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		fmt.Fprintf(story, "step %d: ids %v, samples %v\n", b.Step, b.IDs, b.Data)
		fmt.Fprintln(output, b.Step, b.Data)
		j.model.learn(b.Step, b.Data)
		if j.logs {
			run.Log("loss", float64(b.Data[0])/4)
		}
		if j.after != nil {
			j.after(run, b.Step)
		}
		if l.Fatal != nil && b.Step == l.Fatal[rank] {
			die()
		}
	}
	fmt.Fprintf(story, "ends after step %d with %v\n", run.Step(), j.model)
	if j.logs {
		return tellLoss(ctx, run, story)
	}
	return nil
}

func tellLoss(ctx context.Context, run *cairn.Run, story io.Writer) error {
	loss, _ := run.Metric("loss")
	fmt.Fprintf(story, "loss: mean %.6g, smoothed %.6g, history", loss.Mean.Value(), loss.Smoothed.Value())
	history, err := run.History(ctx, "loss")
	for _, point := range history {
		fmt.Fprintf(story, " %d:%v", point.Step, point.Value)
	}
	fmt.Fprintln(story)
	return err
}

// unexpected returns the warnings that no job asks for. A run that sets a journal
// aside or falls back to an older checkpoint may end well, but has not opened whole.
func unexpected(warnings string) (err error) {
	for line := range strings.Lines(warnings) {
		if !strings.Contains(line, "after cairn ") {
			err = errors.Join(err, errors.New(line))
		}
	}
	return err
}
