package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/internal/guard"
)

// Configure takes the trainer's configuration.
func (a *Attempt) Configure(config any, fixed, secret []string) {
	var described settings.Description
	err := guard.Call(func() (err error) { described, err = settings.Describe(config, fixed, secret); return err })
	switch {
	case a.misuse != nil:
	case a.phase != opened || a.described.Values != nil:
		a.misuse = errors.New("cairn: Configure can be called only once, and before the run starts")
	case err != nil:
		a.misuse = fmt.Errorf("cairn: the configuration: %w", err)
	default:
		a.described = described
		a.concealCommands(context.Background())
	}
}

// Attach adds a file to each checkpoint.
func (a *Attempt) Attach(name string, content []byte) {
	content = slices.Clone(content)
	write := func(w io.Writer) error { _, err := w.Write(content); return err }
	file := checkpoint.State{rundir.AttachedPrefix + name: checkpoint.FromRankZero(checkpoint.Funcs(write, func(io.Reader) error { return nil }))}
	_, twice := a.attached[rundir.AttachedPrefix+name]
	maps.Copy(file, a.attached)
	switch lower := strings.ToLower(name); {
	case a.misuse != nil:
	case a.phase != opened:
		a.misuse = fmt.Errorf("cairn: %q is attached after the run has started", name)
	case strings.HasPrefix(lower, "model") && strings.Contains(lower, ".safetensors"):
		a.misuse = fmt.Errorf("cairn: cannot attach %q: an export writes the weights under such names", name)
	case twice || name == "" || name[0] == '.' || file.Check() != nil:
		a.misuse = fmt.Errorf("cairn: cannot attach %q: each file needs a name of its own, without a folder, of up to 100 letters, digits, '_', '-' and '.'", name)
	default:
		a.attached = file
	}
}

// compareConfig is called on rank 0, before the attempt is recorded. It compares the configuration with that of
// the attempt whose work is about to be built on.
func (r *resumer) compareConfig(ctx context.Context) error {
	r.config = rundir.Config{Values: r.described.Values, Build: r.Trainer.Build}
	was, err := r.earlierConfig(ctx)
	if errors.Is(err, checkpoint.ErrDamaged) {
		r.Log.WarnContext(ctx, "a changed configuration would go unnoticed", "damage", err)
		return nil
	}
	if was == nil {
		return err
	}
	r.config.Changes = was.ChangesTo(r.config)
	return guard.Refuse(r.described.CheckFixed(was.Values))
}

// earlierConfig returns nil if there is no work to build on, or no record of how it was done.
func (r *resumer) earlierConfig(ctx context.Context) (*rundir.Config, error) {
	candidates := []int{r.base.Attempt}
	if r.FromCursor { // Each attempt goes on from the last that came to a step.
		var err error
		if candidates, err = r.store.Attempts(ctx); err != nil {
			return nil, err
		}
	}
	for _, n := range slices.Backward(candidates[max(len(candidates)-recentAttempts, 0):]) {
		if n == 0 {
			break
		}
		if was, err := rundir.Read[rundir.Config](ctx, r.folder.backend, rundir.ConfigName(n)); was != nil || err != nil {
			return was, err
		}
	}
	return nil, nil
}

// recordConfig stores the configuration of an attempt that goes on after a step.
func (r *resumer) recordConfig(ctx context.Context, attempt int, step int64) error {
	r.config.Step = step
	for _, c := range r.config.Changes {
		r.Log.InfoContext(ctx, "the configuration has changed", "setting", c.Name, "was", settings.Text(c.Was), "now", settings.Text(c.Now))
	}
	return rundir.Write(ctx, r.folder.backend, rundir.ConfigName(attempt), r.config)
}

// concealCommands takes the settings that only the trainer knows for secrets out of what `cairn run` has recorded.
func (e *env) concealCommands(ctx context.Context) {
	secret := func(name, text string) bool {
		return e.described.Hides(name, text) || slices.Contains(e.described.Secrets, text)
	}
	if slices.Equal(settings.ConcealArgs(e.Trainer.Args, secret), settings.ConcealArgs(e.Trainer.Args, settings.LooksSecret)) {
		return
	}
	if err := rundir.ConcealInCommands(ctx, e.folder.local, secret); err != nil {
		e.Log.WarnContext(ctx, "cannot take a secret out of the recorded command", "error", err)
	}
}
