// Package charlm trains a small character-level language model. It is the
// demo's trainer, and uses nothing of cairn but its public API.
package charlm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

const (
	batchSize = 32
	// passage is the length of a sample, from which each epoch crops an example.
	passage  = 2 * window
	logEvery = 100
)

//go:embed text.txt
var builtInText []byte

// Config says what to train.
type Config struct {
	Dir       string
	Data      string // a text file or a pattern; empty for the built-in text
	Steps     int64
	SaveEvery int64
	Workers   int
	Hidden    int
	Seed      uint64
	Logger    *slog.Logger `cairn:"-"`
}

// Train trains until cfg.Steps, from wherever the run in cfg.Dir stands. It
// prints that step first, and at the end the loss and a hash of the weights.
func Train(ctx context.Context, cfg Config, out io.Writer) error {
	var passages loader.Source[[]int32]
	if cfg.Data == "" {
		passages = loader.FromSlice(builtInPassages())
	} else {
		tokens, err := dataset.Tokens(cfg.Data, dataset.TokenOptions{SeqLen: passage, Type: dataset.Bytes})
		if err != nil {
			return err
		}
		defer tokens.Close()
		passages = loader.From(tokens)
	}

	run, err := cairn.Open(ctx, cfg.Dir, cairn.Options{SaveEvery: cfg.SaveEvery, MaxSteps: cfg.Steps, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return fmt.Errorf("the demo's trainer shares no gradients, so it runs on one rank, not on %d", run.World())
	}

	examples := loader.Map(passages.Shuffle(cfg.Seed).Repeat(loader.Forever), crop).Digest(digest)
	data, err := loader.New(examples, loader.Options{Batch: batchSize, Workers: cfg.Workers, Prefetch: 4})
	if err != nil {
		return err
	}
	defer data.Close()

	t := newTrainer(cfg)
	t.track(run)
	run.Configure(cfg)
	if _, err := cairn.Start(ctx, run, data); err != nil {
		return err
	}
	fmt.Fprintln(out, "from step", run.Step())

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		t.step(batch.Data)
		run.Log("loss", t.loss.Recent)
		if batch.Step%logEvery == 0 {
			cfg.Logger.InfoContext(ctx, "training", "step", batch.Step, "loss", fmt.Sprintf("%.3f", t.loss.Recent))
		}
	}
	fmt.Fprintf(out, "loss %.3f at first, %.3f at step %d\n", t.loss.First, t.loss.Recent, run.Step())
	fmt.Fprintf(out, "weights sha256:%x\n", t.hash())
	return run.Close()
}

func builtInPassages() (passages [][]int32) {
	for start := 0; start+passage < len(builtInText); start += passage {
		tokens := make([]int32, passage+1)
		for i := range tokens {
			tokens[i] = int32(builtInText[start+i])
		}
		passages = append(passages, tokens)
	}
	return passages
}

// crop takes an example from a random place in a passage.
func crop(s loader.Sample, tokens []int32) (ex example, err error) {
	tokens = tokens[s.Rand().IntN(len(tokens)-window):]
	for i := range ex.context {
		ex.context[i] = byte(tokens[i])
	}
	ex.next = byte(tokens[window])
	return ex, nil
}

func digest(ex example) uint64 { return binary.LittleEndian.Uint64(ex.context[:])*31 + uint64(ex.next) }

// A trainer is all the state that changes as training goes on.
type trainer struct {
	model *model
	adam  adam
	pcg   *rand.PCG // for the first weights, then for dropout
	loss  struct {
		First  float64 `json:"first"`
		Recent float64 `json:"recent"` // a moving average
	}
}

func newTrainer(cfg Config) *trainer {
	pcg := rand.NewPCG(cfg.Seed, 0)
	return &trainer{model: newModel(cfg.Hidden, rand.New(pcg)), pcg: pcg}
}

func (t *trainer) track(run *cairn.Run) {
	weights, moments := checkpoint.Tensors{}, checkpoint.Tensors{}
	for _, p := range t.model.parameters() {
		weights[p.name] = checkpoint.TensorOf(p.value, p.rows, p.cols)
		moments[p.name+".m"] = checkpoint.TensorOf(p.m, p.rows, p.cols)
		moments[p.name+".v"] = checkpoint.TensorOf(p.v, p.rows, p.cols)
	}
	run.Track("model", weights)
	run.Track("moments", moments)
	run.Track("optimizer", checkpoint.JSON(&t.adam))
	run.Track("loss", checkpoint.JSON(&t.loss))
	run.Track("rng", checkpoint.Binary(t.pcg))
}

func (t *trainer) step(batch []example) {
	loss := t.model.backpropagate(batch, rand.New(t.pcg))
	if t.adam.Updates == 0 {
		t.loss.First, t.loss.Recent = loss, loss
	}
	t.loss.Recent += 0.05 * (loss - t.loss.Recent)
	t.adam.update(t.model.parameters())
}

func (t *trainer) hash() []byte {
	h := sha256.New()
	for _, p := range t.model.parameters() {
		_ = binary.Write(h, binary.LittleEndian, p.value) // Neither side can fail.
	}
	return h.Sum(nil)
}
