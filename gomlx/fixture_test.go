package gomlx_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"go.uber.org/goleak"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.NArg() > 0 {
		testutil.Main(m, map[string]func([]string) error{"train": trainAlone})
	}
	// The workers of GoMLX's own back end last as long as the process.
	const scheduler = "github.com/gomlx/compute/internal/gobackend/scheduler.(*Scheduler)."
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(scheduler+"workerLoop"), goleak.IgnoreAnyFunction(scheduler+"interOpWorkerLoop"))
}

// backend is the one that the tests train on. The build tag xla replaces it.
var backend = gobackend.GetBackend

const weightsName = "/hidden/dense/weights"

// points returns n numbers from 0 to 1.
func points(n int) []float32 {
	xs := make([]float32, n)
	for i := range xs {
		xs[i] = float32(i) / float32(n)
	}
	return xs
}

// sines makes a batch for learning the sine.
func sines(_ gomlx.Batch, xs []float32) (gomlx.Batch, error) {
	ys := make([]float32, len(xs))
	for i, x := range xs {
		ys[i] = float32(math.Sin(6 * float64(x)))
	}
	return gomlx.Batch{
		Inputs: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(xs, len(xs), 1)},
		Labels: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(ys, len(ys), 1)},
	}, nil
}

// network returns a model with dropout, and a hidden layer of each name.
func network(width int, hidden ...string) train.ModelFn {
	return func(scope *model.Scope, _ any, inputs []*graph.Node) []*graph.Node {
		x := inputs[0]
		for _, name := range hidden {
			x = layers.DropoutStatic(scope, graph.Tanh(layers.NewDense(scope.In("%s", name), x, width).WithBias(true).Done()), 0.25)
		}
		return []*graph.Node{layers.NewDense(scope.In("out"), x, 1).WithBias(true).Done()}
	}
}

// A job is a training program. All that its launches share is on disk.
type job struct {
	dir        string
	opts       cairn.Options
	train      gomlx.Options
	model      train.ModelFn
	loss       train.LossFn
	optimizer  optimizer.Interface
	accumulate int
	data       func() (*loader.Loader[gomlx.Batch], error)
	before     func(*cairn.Run, *train.Trainer)
	hooks      func(*cairn.Run, *train.Loop)
}

func newJob(dir string, steps int64) job {
	return job{
		dir:       dir,
		opts:      cairn.Options{MaxSteps: steps, SaveEvery: 4, Logger: testutil.Quiet},
		model:     network(8, "hidden"),
		loss:      loss.MeanSquaredError,
		optimizer: optimizer.Adam().LearningRate(0.01).Done(),
		data:      epochsOf(100, loader.Forever),
	}
}

func epochsOf(n, epochs int) func() (*loader.Loader[gomlx.Batch], error) {
	return func() (*loader.Loader[gomlx.Batch], error) {
		src := loader.FromSlice(points(n)).Shuffle(1).Repeat(epochs)
		return loader.NewCollated(src, loader.Options{Batch: 8, Workers: 2, Prefetch: 2}, sines)
	}
}

// at returns the job with a hook for the last batch of one step.
func (j job) at(step int64, hook func(*cairn.Run, *train.Loop) error) job {
	earlier := j.hooks
	j.hooks = func(run *cairn.Run, loop *train.Loop) {
		if earlier != nil {
			earlier(run, loop)
		}
		loop.OnStep("at", 0, func(*train.Loop, []*tensors.Tensor) error {
			if loop.LoopStep+1 != int(step)*max(j.accumulate, 1) {
				return nil
			}
			return hook(run, loop)
		})
	}
	return j
}

var errCrash = errors.New("crash")

func crash(*cairn.Run, *train.Loop) error { return errCrash }

// A result is what a launch leaves behind.
type result struct {
	trainer *train.Trainer
	run     *cairn.Run
	trained []int // the LoopStep of each batch
	err     error
}

func (j job) newTrainer() *train.Trainer {
	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(42))
	trainer := train.NewTrainer(backend(), store, j.model, j.loss, j.optimizer, nil, nil)
	if j.accumulate > 0 {
		return must(trainer, trainer.AccumulateGradients(j.accumulate))
	}
	return trainer
}

func (j job) launch(ctx context.Context) (res result) {
	res.trainer = j.newTrainer()
	data := must(j.data())
	defer data.Close()
	if res.run, res.err = cairn.Open(ctx, j.dir, j.opts); res.err != nil {
		return res
	}
	if j.before != nil {
		j.before(res.run, res.trainer)
	}
	j.train.Hooks = func(loop *train.Loop) {
		loop.OnStep("count", 0, func(*train.Loop, []*tensors.Tensor) error {
			res.trained = append(res.trained, loop.LoopStep)
			return nil
		})
		if j.hooks != nil {
			j.hooks(res.run, loop)
		}
	}
	err := gomlx.Train(ctx, res.run, res.trainer, data, j.train)
	res.err = errors.Join(err, res.run.Close())
	return res
}

// finish launches the job, which must succeed.
func (j job) finish(t *testing.T) result {
	t.Helper()
	res := j.launch(t.Context())
	testutil.Must(t, res.err)
	return res
}

// unbroken runs the job in a new folder.
func (j job) unbroken(t *testing.T) result {
	t.Helper()
	j.dir = t.TempDir()
	return j.finish(t)
}

// wantExact crashes the job in each of the steps, finishes it, and compares it
// with an unbroken run.
func (j job) wantExact(t *testing.T, crashes ...int64) result {
	t.Helper()
	for _, step := range crashes {
		testutil.WantIs(t, j.at(step, crash).launch(t.Context()).err, errCrash)
	}
	res := j.finish(t)
	if res.trained[0] == 0 {
		t.Fatal("the last launch did not resume")
	}
	testutil.Equal(t, res.variables(), j.unbroken(t).variables())
	return res
}

// variables lists the bits of all that training depends on, in order.
func (res result) variables() (list []string) {
	for v := range res.trainer.Store().IterVariables() {
		name := v.Path()
		if strings.HasPrefix(name, "/metrics/") || strings.HasPrefix(name, "/acc_grads/") || strings.HasPrefix(name, "/trainer/") {
			continue
		}
		var sum [sha256.Size]byte
		if v.Shape().Size() > 0 {
			if err := v.MustValue().ConstBytes(func(data []byte) { sum = sha256.Sum256(data) }); err != nil {
				panic(err)
			}
		}
		list = append(list, fmt.Sprintf("%s %s %t %x", name, v.Shape(), v.Trainable, sum))
	}
	return list
}

func variable(trainer *train.Trainer, name string) *model.Variable {
	return trainer.Store().GetVariable(name)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// evaluate returns a model's mean loss.
func evaluate(t *testing.T, trainer *train.Trainer) (float32, error) {
	data := must(epochsOf(20, 1)())
	defer data.Close()
	metrics, err := trainer.Eval(gomlx.NewDataset(t.Context(), "validation", data))
	if err != nil {
		return 0, err
	}
	return tensors.ToScalar[float32](metrics[0]), nil
}
