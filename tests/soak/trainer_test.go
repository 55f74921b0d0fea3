package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil/lockstep"
	"github.com/cairn/cairn/loader"
)

const (
	lastStep  = 22
	saveEvery = 4
	// baseWeight is the value of a frozen tensor, whose file the checkpoints share.
	baseWeight = 7
)

// settings are those of one attempt. Only Dir, Tier, Stream and Keep stay the same throughout a run.
type settings struct {
	Dir, Barrier string
	// Tier, if set, has a local tier for each two ranks.
	Tier   string
	Stream bool
	Keep   int

	World             int
	SaveMode          cairn.SaveMode
	Compress          bool
	Workers, Prefetch int
}

func (s settings) tierOf(rank int) string {
	if s.Tier == "" {
		return ""
	}
	return filepath.Join(s.Tier, fmt.Sprint("machine-", rank/2))
}

func (s settings) source() loader.Source[uint64] {
	if s.Stream {
		return lockstep.Stream()
	}
	return lockstep.Indexed()
}

// An event is what a rank prints, as a line in the form of slog's JSON. So the run's own
// log is among the events.
type event struct {
	Level string `json:"level,omitempty"`
	Kind  kind   `json:"msg"`
	Rank  int    `json:"rank"`
	Step  int64  `json:"step"`
	// Waited is set in the warning of a long wait, which a busy machine can cause.
	Waited  int64             `json:"waited,omitempty"`
	Weights *lockstep.Replica `json:"weights,omitempty"`
}

type kind string

const (
	spawned  kind = "spawned" // the only one that the test adds
	opening  kind = "opening"
	resuming kind = "resuming"
	restored kind = "restored" // has Weights
	stepped  kind = "stepped"
	saving   kind = "saving"
	saved    kind = "saved"    // from the run's log
	promoted kind = "promoted" // likewise
	// passedOver is a warning that the loss of a machine causes.
	passedOver kind = "passing over a checkpoint in the local tier"
	finished   kind = "finished" // has Weights
)

func frozen(weights []uint64) checkpoint.Tensors {
	return checkpoint.Tensors{"w": checkpoint.TensorOf(weights).Frozen()}
}

// train is a rank in a process of its own. Its arguments are its settings and its rank.
func train(args []string) (err error) {
	var s settings
	var rank int
	if err := errors.Join(json.Unmarshal([]byte(args[0]), &s), json.Unmarshal([]byte(args[1]), &rank)); err != nil {
		return err
	}
	report := func(k kind, step int64, weights *lockstep.Replica) {
		_ = json.NewEncoder(os.Stdout).Encode(event{Kind: k, Rank: rank, Step: step, Weights: weights})
	}
	barrier, err := net.Dial("unix", s.Barrier)
	if err != nil {
		return err
	}
	defer barrier.Close()
	data, err := loader.New(s.source(), loader.Options{Batch: lockstep.Batch, Workers: s.Workers, Prefetch: s.Prefetch})
	if err != nil {
		return err
	}
	defer data.Close()

	ctx := context.Background()
	report(opening, 0, nil)
	run, err := cairn.Open(ctx, s.Dir, cairn.Options{
		Rank: rank, World: s.World, MaxSteps: lastStep, SaveEvery: saveEvery, SaveMode: s.SaveMode, Keep: s.Keep, Compress: s.Compress,
		LocalTier: s.tierOf(rank),
		Logger:    slog.New(slog.NewJSONHandler(os.Stdout, nil)),
		Healthy:   func() error { report(saving, 0, nil); return nil },
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	model, base := lockstep.NewReplica(rank, s.World), make([]uint64, 1)
	run.Track("model", model.Tensors())
	run.Track("base", frozen(base))

	report(resuming, 0, nil)
	if _, err := cairn.Start(ctx, run, data); err != nil {
		return err
	}
	if run.Step() == 0 {
		base[0] = baseWeight
	}
	if base[0] != baseWeight {
		return fmt.Errorf("the frozen weight is %d after the resume", base[0])
	}
	report(restored, run.Step(), model)

	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		gradient, err := lockstep.AllReduce(barrier, b)
		if err = errors.Join(err, run.Fence(ctx)); err != nil {
			return err
		}
		model.Update(gradient)
		run.Log("gradient", float64(gradient))
		report(stepped, b.Step, nil)
	}
	report(finished, run.Step(), model)
	return nil
}
