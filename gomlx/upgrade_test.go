package gomlx_test

import (
	"math"
	"math/rand"
	"os"
	"slices"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/attention"
	"github.com/gomlx/gomlx/ml/layers/fnn"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// The first release trained testdata/scoped for six steps on GoMLX v0.27.2, with this
// model and ctx.In("model") as the trainer's context. It also asked ctx itself for the step.
func scoped(scope *model.Scope, x *graph.Node) *graph.Node {
	cosineschedule.New(scope, x.Graph(), dtypes.Float32).PeriodSteps(30).LearningRate(0.05).Done()
	scope = scope.In("model")
	x = graph.Tanh(layers.NewDense(scope.In("in"), norm.BatchNorm(scope, x, -1).UseBackendInference(false).Done(), 2, 4).WithBias(true).Done())
	x = graph.Add(x, attention.SelfAttention(scope, x, 2, 2).Done())
	x = norm.LayerNorm(scope, x, -1).Done()
	x = fnn.New(scope.In("out"), graph.Reshape(x, -1, 8), 1, 2).NumHiddenLayers(1, 8).Done()
	return graph.ReduceSum(x, -1)
}

// scopedMetrics is how that release went on: for each batch the loss, its moving
// average, and that of the predictions.
var scopedMetrics = [][3]float64{
	{0.75510, 2.55652, 0.62709},
	{0.66867, 2.42167, 0.56030},
	{0.63733, 2.30272, 0.51481},
	{0.54115, 2.19262, 0.47503},
	{0.46541, 2.09102, 0.45236},
	{0.67969, 2.01261, 0.43238},
	{0.61669, 1.93914, 0.41977},
	{0.54762, 1.86956, 0.40843},
}

func TestScopedRunOfOldGoMLXGoesOn(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, os.DirFS("testdata/scoped")))
	var batches int
	launch := func(steps int64) {
		data := must(epochsOf(100, loader.Forever)())
		defer data.Close()
		run := must(cairn.Open(t.Context(), dir, cairn.Options{MaxSteps: steps, Logger: testutil.Quiet}))
		defer run.Close()
		guess := metric.NewExponentialMovingAverageMetric("Guess", "guess", "guess", func(_ *model.Scope, _, predictions []*graph.Node) *graph.Node {
			return graph.ReduceAllMean(predictions[0])
		}, nil, 0.01)
		trainer := train.NewTrainer(backend(), model.NewStore(), scoped, loss.MeanSquaredError, optimizer.Adam().Scope("mine").Done(), []metric.Interface{guess}, nil)
		testutil.Must(t, trainer.AccumulateGradients(2))
		testutil.Must(t, gomlx.Train(t.Context(), run, trainer, data, gomlx.Options{Hooks: func(loop *train.Loop) {
			loop.OnStep("compare", 0, func(_ *train.Loop, metrics []*tensors.Tensor) error {
				for i, want := range scopedMetrics[loop.LoopStep-12] {
					if got := float64(tensors.ToScalar[float32](metrics[i])); math.Abs(got-want) > 2e-4 {
						t.Errorf("metric %d of batch %d is %.5f, want %.5f", i, loop.LoopStep, got, want)
					}
				}
				batches++
				return nil
			})
		}}))
		testutil.Equal(t, trainer.GlobalStep(), steps)
	}
	for _, steps := range []int64{6, 8, 10} { // as finished, then from the old checkpoint, then from a new one
		launch(steps)
	}
	testutil.Equal(t, batches, len(scopedMetrics))
}

// A fixedSeed is the source that the manual gives for the draws of GoMLX v0.27.
type fixedSeed int64

func (s fixedSeed) Int63() int64 { return int64(s) }
func (fixedSeed) Seed(int64)     {}

func TestDrawsOfOldGoMLXCanBeRepeated(t *testing.T) {
	got := must(drain(inMemory().RandomWithReplacement().WithRand(rand.New(fixedSeed(7)))))
	old, want := rand.New(rand.NewSource(7)), make([]float32, 40)
	for i := range want {
		want[i] = points(40)[old.Intn(40)]
	}
	testutil.Equal(t, slices.Concat(got...), want)
}
