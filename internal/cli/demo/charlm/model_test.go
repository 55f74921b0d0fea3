package charlm

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func someExamples(t *testing.T, n int) (batch []example) {
	for i, tokens := range builtInPassages()[:n] {
		ex, err := crop(loader.Sample{ID: int64(i)}, tokens)
		testutil.Must(t, err)
		batch = append(batch, ex)
	}
	return batch
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	m, batch := newModel(8, rand.New(rand.NewPCG(1, 0))), someExamples(t, 4)
	for i := range m.output.weight.value {
		m.output.weight.value[i] *= 30 // so that the lower layers' gradients are not lost in rounding
	}
	loss := func() float64 { return m.backpropagate(batch, rand.New(rand.NewPCG(2, 0))) }
	for _, p := range m.parameters() {
		loss()
		steepest := 0
		for i, g := range p.grad {
			if g*g > p.grad[steepest]*p.grad[steepest] {
				steepest = i
			}
		}
		got := float64(p.grad[steepest])
		const h = 0.002
		p.value[steepest] += h
		up := loss()
		p.value[steepest] -= 2 * h
		if want := (up - loss()) / (2 * h); got == 0 || math.Abs(got-want) > 0.02*math.Abs(want) {
			t.Errorf("%s: the gradient is %g, but the loss changes by %g", p.name, got, want)
		}
	}
}

func TestTheLossFalls(t *testing.T) {
	trainer, batch := newTrainer(Config{Hidden: 16}), someExamples(t, 16)
	for range 100 {
		trainer.step(batch)
	}
	if l := trainer.loss; l.Recent > l.First/2 {
		t.Errorf("the loss went from %.2f to %.2f", l.First, l.Recent)
	}
}
