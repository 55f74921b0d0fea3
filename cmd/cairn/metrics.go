package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/metrics/history"
	"github.com/cairn/cairn/storage"
)

// A metricsJob is one use of cairn metrics.
type metricsJob struct {
	run         *inspect.Run
	query       history.Query
	format, out string
	follow      bool
	spikes      int
	stdout, log io.Writer
	// seen holds the names that have had a value.
	seen map[string]bool
}

func metricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "metrics RUN",
		Short: "Print the history of a run's metrics, or write it for TensorBoard",
		Long: `Print the values that a run has logged, in the order of their steps, with the
columns or keys step, name and value. A step that was repeated after a crash
comes once, and one that was rolled back not at all.

  csv          a name that begins with = + - or @ gets a ' before it, so that a
               spreadsheet takes it for text; a value that is not finite is
               nan, inf or -inf
  jsonl        such values are the strings "NaN", "+Inf" and "-Inf"
  tensorboard  one event file in the folder --out, in place of any that this
               command wrote there for the run before

--follow goes on a few seconds behind the job, through its restarts, until the
run has finished. When a restart or a rollback withdraws steps, it says so on
stderr, and writes --out anew. On stdout the steps come again, in JSON after a
line with the one key withdrawn_after.

--spikes N gives each metric's N largest spikes instead: values far above the
100 before them, or not finite. step and value are those of the peak, first and
last are its steps, for 'cairn dump --batches' and 'cairn skip', and baseline is
the median before it.`,
		Example: `  cairn metrics runs/lm > lm.csv
  cairn metrics runs/lm --name loss --name 'val/*' --steps 1000-2000 --format jsonl
  cairn metrics runs/lm --name loss --spikes 3
  cairn metrics s3://bucket/lm --format tensorboard --out tb/lm --follow`,
		Args: cobra.ExactArgs(1),
	}
	j, flags := &metricsJob{seen: make(map[string]bool)}, cmd.Flags()
	flags.StringArrayVar(&j.query.Names, "name", nil, "only the metric `NAME`, which may be a pattern such as 'val/*' (repeatable)")
	steps := flags.String("steps", "", "only the `STEPS` A-B, A-, -B or A")
	flags.StringVar(&j.format, "format", "csv", "the `FORMAT`: csv, jsonl or tensorboard")
	asJSON := flags.Bool("json", false, "the same as --format jsonl")
	flags.StringVar(&j.out, "out", "", "the `PATH` to write to (default: stdout)")
	flags.BoolVar(&j.follow, "follow", false, "wait for more until the run has finished")
	flags.IntVar(&j.spikes, "spikes", 0, "give the `N` largest spikes of each metric")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		j.format = strings.ToLower(j.format)
		if *asJSON && !flags.Changed("format") {
			j.format = "jsonl"
		}
		j.query.First, j.query.Last, err = parseStepRange(*steps)
		return errors.Join(err, atLeast("spikes", j.spikes, 0), j.checkFlags(*asJSON))
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		j.stdout, j.log = cmd.OutOrStdout(), cmd.ErrOrStderr()
		if err := j.open(cmd.Context(), args[0]); err != nil {
			return err
		}
		if !j.follow {
			return j.writeOnce(cmd.Context())
		}
		if err := j.followAll(cmd.Context()); err != nil {
			return err
		}
		return j.checkNames(cmd.Context())
	})
	return cmd
}

func (j *metricsJob) checkFlags(asJSON bool) error {
	switch {
	case !slices.Contains([]string{"csv", "jsonl", "tensorboard"}, j.format):
		return fmt.Errorf("--format %q is none of csv, jsonl and tensorboard", j.format)
	case asJSON && j.format != "jsonl":
		return fmt.Errorf("give --json or --format %s, not both", j.format)
	case j.format == "tensorboard" && j.out == "":
		return errors.New("--format tensorboard needs --out, a folder")
	case j.spikes > 0 && (j.follow || j.format == "tensorboard"):
		return errors.New("--spikes goes with neither --follow nor --format tensorboard")
	case j.follow && isStream(j.out):
		return errors.New("--follow writes --out anew when steps are withdrawn, so that must be a file: use stdout for a pipe")
	case storage.IsURL(j.out):
		return errors.New("--out must be a path on this machine")
	}
	return nil
}

var stepRange = regexp.MustCompile(`^(\d{1,18})?(-)?(\d{1,18})?$`)

// parseStepRange returns 0 for an open end.
func parseStepRange(text string) (first, last int64, _ error) {
	parts := stepRange.FindStringSubmatch(text)
	if parts != nil {
		first, _ = strconv.ParseInt(parts[1], 10, 64)
		last, _ = strconv.ParseInt(parts[3], 10, 64)
		if parts[2] == "" {
			last = first
		}
		if open := text == "" || parts[2] != "" && parts[3] == ""; open || last >= max(first, 1) {
			return first, last, nil
		}
	}
	return 0, 0, fmt.Errorf("--steps %q is not a range such as 100-200, 100- or 100, whose steps count from 1", text)
}

// open lets --follow wait for a run that has not begun.
func (j *metricsJob) open(ctx context.Context, path string) error {
	return j.untilReadable(ctx, func() (err error) {
		j.run, err = inspect.OpenRun(ctx, path)
		if j.follow && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, rundir.ErrNoRun)) {
			return unreadable{err}
		}
		return err
	})
}

func (j *metricsJob) writeOnce(ctx context.Context) error {
	values, err := history.Open(ctx, j.run.Store(), j.query)
	if err != nil {
		return err
	}
	write := func(w io.Writer) error {
		copyValues := j.copyValues
		if j.spikes > 0 {
			copyValues = j.copySpikes
		}
		if err := copyValues(ctx, values, j.encoder(w)); err != nil {
			return err
		}
		return j.checkNames(ctx)
	}
	if j.out == "" {
		return write(j.stdout)
	}
	_, err = j.replaceOut(write)
	return err
}

// checkNames fails for a --name that the run does not have, even outside --steps.
func (j *metricsJob) checkNames(ctx context.Context) error {
	if knownNames(j.query, slices.Collect(maps.Keys(j.seen))) == nil {
		return nil
	}
	status, err := j.run.Status(ctx)
	if err != nil {
		return err
	}
	return knownNames(j.query, series.Names(status.Metrics))
}

// knownNames fails for a --name that matches none of the names, as one with a typing mistake.
func knownNames(q history.Query, names []string) error {
	for _, pattern := range q.Names {
		if !slices.ContainsFunc(names, history.Query{Names: []string{pattern}}.Selects) {
			return fmt.Errorf("there is no metric %q, only %q", pattern, names)
		}
	}
	return nil
}

// errWithdrawn ends the writing of a file that has to begin again.
var errWithdrawn = errors.New("steps were withdrawn")

// copyValues writes what is new.
func (j *metricsJob) copyValues(ctx context.Context, values *history.Reader, to *encoder) error {
	for e, err := range values.Read(ctx) {
		switch {
		case err != nil:
			return errors.Join(unreadable{err}, to.Flush())
		case e.Withdrawn:
			fmt.Fprintf(j.log, "cairn: the run has gone back to step %d, so the later steps are withdrawn\n", e.Step)
			if j.out != "" {
				return errWithdrawn
			}
		default:
			j.seen[e.Name] = true
		}
		if err := to.entry(e); err != nil {
			return err
		}
	}
	return to.Flush()
}

// An unreadable error is one of the run's store, rather than of the output.
type unreadable struct{ error }

func (u unreadable) Unwrap() error { return u.error }

func (j *metricsJob) copySpikes(ctx context.Context, values *history.Reader, to *encoder) error {
	finders := make(map[string]*series.SpikeFinder)
	for e, err := range values.Read(ctx) {
		if err != nil {
			return err
		}
		if finders[e.Name] == nil {
			finders[e.Name], j.seen[e.Name] = &series.SpikeFinder{Count: j.spikes}, true
		}
		finders[e.Name].Add(metrics.Point{Step: e.Step, Value: e.Value})
	}
	for _, name := range slices.Sorted(maps.Keys(finders)) {
		spikes := finders[name].Largest()
		if len(spikes) == 0 {
			fmt.Fprintf(j.log, "cairn: %q has no spike\n", name)
		}
		for _, s := range spikes {
			to.spike(name, s)
		}
	}
	return to.Flush()
}
