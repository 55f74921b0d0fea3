package charlm

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	vocab     = 256 // bytes
	window    = 8   // bytes of context
	embedSize = 12
	inputs    = window * embedSize
	dropout   = 0.1
)

// An example is some context and the byte that follows it.
type example struct {
	context [window]byte
	next    byte
}

// A parameter is a matrix with its gradient and Adam's moments.
type parameter struct {
	name              string
	rows, cols        int
	value, grad, m, v []float32
}

func newParameter(name string, rows, cols int, scale float64, rng *rand.Rand) *parameter {
	n := rows * cols
	p := &parameter{name, rows, cols, make([]float32, n), make([]float32, n), make([]float32, n), make([]float32, n)}
	for i := range p.value {
		p.value[i] = float32(rng.NormFloat64() * scale)
	}
	return p
}

func (p *parameter) row(i int) (value, grad []float32) {
	return p.value[i*p.cols:][:p.cols], p.grad[i*p.cols:][:p.cols]
}

// A layer computes bias + x·weight.
type layer struct{ weight, bias *parameter }

func newLayer(name string, in, out int, scale float64, rng *rand.Rand) layer {
	return layer{newParameter(name+".weight", in, out, scale, rng), newParameter(name+".bias", 1, out, 0, rng)}
}

func (l layer) forward(x, y []float32) {
	copy(y, l.bias.value)
	for i, xi := range x {
		if xi != 0 {
			w, _ := l.weight.row(i)
			addScaled(y, xi, w)
		}
	}
}

// backward adds to the layer's gradients, and sets dx.
func (l layer) backward(x, dy, dx []float32) {
	addScaled(l.bias.grad, 1, dy)
	for i, xi := range x {
		w, dw := l.weight.row(i)
		if xi != 0 {
			addScaled(dw, xi, dy)
		}
		dx[i] = dot(w, dy)
	}
}

func addScaled(y []float32, a float32, x []float32) {
	for i, xi := range x[:len(y)] {
		y[i] += a * xi
	}
}

func dot(x, y []float32) (sum float32) {
	for i, xi := range x[:len(y)] {
		sum += xi * y[i]
	}
	return sum
}

// A model predicts a byte from the embeddings of those before it, through one
// hidden layer with ReLU and dropout.
type model struct {
	embedding      *parameter
	hidden, output layer
}

func newModel(width int, rng *rand.Rand) *model {
	return &model{
		embedding: newParameter("embedding", vocab, embedSize, 1, rng),
		hidden:    newLayer("hidden", inputs, width, math.Sqrt(2.0/inputs), rng),
		output:    newLayer("output", width, vocab, 0.01, rng),
	}
}

func (m *model) parameters() []*parameter {
	return []*parameter{m.embedding, m.hidden.weight, m.hidden.bias, m.output.weight, m.output.bias}
}

// backpropagate sets the gradients of the mean cross-entropy, which it returns.
// rng chooses the units that drop out.
func (m *model) backpropagate(batch []example, rng *rand.Rand) (loss float64) {
	for _, p := range m.parameters() {
		clear(p.grad)
	}
	width := m.hidden.weight.cols
	x, dx := make([]float32, inputs), make([]float32, inputs)
	h, dh, gate := make([]float32, width), make([]float32, width), make([]float32, width)
	logits := make([]float32, vocab)

	for _, ex := range batch {
		for i, b := range ex.context {
			vector, _ := m.embedding.row(int(b))
			copy(x[i*embedSize:], vector)
		}
		m.hidden.forward(x, h)
		for i := range h {
			gate[i] = 0
			if kept := rng.Float32() >= dropout; kept && h[i] > 0 {
				gate[i] = 1 / (1 - dropout)
			}
			h[i] *= gate[i]
		}
		m.output.forward(h, logits)

		loss += crossEntropy(logits, ex.next, 1/float32(len(batch)))
		m.output.backward(h, logits, dh)
		for i := range dh {
			dh[i] *= gate[i]
		}
		m.hidden.backward(x, dh, dx)
		for i, b := range ex.context {
			_, grad := m.embedding.row(int(b))
			addScaled(grad, 1, dx[i*embedSize:])
		}
	}
	return loss / float64(len(batch))
}

// crossEntropy returns the loss, and replaces the logits by its scaled gradient.
func crossEntropy(logits []float32, target byte, scale float32) float64 {
	top, picked := slices.Max(logits), logits[target]
	var sum float32
	for i, l := range logits {
		logits[i] = float32(math.Exp(float64(l - top)))
		sum += logits[i]
	}
	for i := range logits {
		logits[i] *= scale / sum
	}
	logits[target] -= scale
	return math.Log(float64(sum)) - float64(picked-top)
}
