package main

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	hidden  = 32
	dropout = 0.1
)

// layers are fully connected. ReLU and dropout follow each but the last.
var layers = stack(2, hidden, hidden, arms)

// A layer has its weights in the one vector that holds all of them. From its offset on, each
// output has a row: a weight for each input, and then the bias.
type layer struct{ offset, inputs, outputs int }

func stack(widths ...int) (layers []layer) {
	offset := 0
	for i, outputs := range widths[1:] {
		layers = append(layers, layer{offset, widths[i], outputs})
		offset += outputs * (widths[i] + 1)
	}
	return layers
}

func (l layer) row(vector []float32, output int) []float32 {
	return vector[l.offset+output*(l.inputs+1):][:l.inputs+1]
}

// initialWeights has a fixed seed, so all ranks start alike.
func initialWeights() (weights []float32) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, l := range layers {
		for range l.outputs * (l.inputs + 1) {
			weights = append(weights, float32(rng.NormFloat64()*math.Sqrt(2/float64(l.inputs))))
		}
	}
	return weights
}

func (l layer) forward(weights, in []float32) []float32 {
	out := make([]float32, l.outputs)
	for o := range out {
		row := l.row(weights, o)
		out[o] = row[l.inputs]
		for i, x := range in {
			out[o] += row[i] * x
		}
	}
	return out
}

// backward sets the layer's part of the gradient from that of its outputs, and returns that of its inputs.
func (l layer) backward(weights, gradient, in, dOut []float32) (dIn []float32) {
	dIn = make([]float32, l.inputs)
	for o, d := range dOut {
		row, dRow := l.row(weights, o), l.row(gradient, o)
		dRow[l.inputs] = d
		for i, x := range in {
			dRow[i] = d * x
			dIn[i] += d * row[i]
		}
	}
	return dIn
}

// forward returns the input of each layer, and the logits. With a nil rng there is no dropout.
func forward(weights []float32, p point, rng *rand.Rand) (inputs [][]float32, logits []float32) {
	x := []float32{p.X, p.Y}
	for n, l := range layers {
		if n > 0 {
			activate(x, rng)
		}
		inputs = append(inputs, x)
		x = l.forward(weights, x)
	}
	return inputs, x
}

func activate(units []float32, rng *rand.Rand) {
	for i, x := range units {
		switch {
		case rng == nil:
			units[i] = max(x, 0)
		case rng.Float32() < dropout:
			units[i] = 0
		default:
			units[i] = max(x, 0) / (1 - dropout)
		}
	}
}

// backpropagate returns the loss on one point, and overwrites gradient with that of the loss.
func backpropagate(weights, gradient []float32, p point, rng *rand.Rand) float32 {
	inputs, logits := forward(weights, p, rng)
	loss, d := crossEntropy(logits, p.Arm)
	for n, l := range slices.Backward(layers) {
		d = l.backward(weights, gradient, inputs[n], d)
		for i, x := range inputs[n] { // back through dropout and ReLU
			if x > 0 {
				d[i] /= 1 - dropout
			} else {
				d[i] = 0
			}
		}
	}
	return loss
}

// crossEntropy returns the loss of a softmax, and its gradient.
func crossEntropy(logits []float32, label int) (loss float32, dLogits []float32) {
	top, sum := slices.Max(logits), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - top))
	}
	for _, logit := range logits {
		dLogits = append(dLogits, float32(math.Exp(float64(logit-top))/sum))
	}
	dLogits[label]--
	return float32(math.Log(sum)) + top - logits[label], dLogits
}

func accuracy(weights []float32, points []point) float64 {
	right := 0
	for _, p := range points {
		_, logits := forward(weights, p, nil)
		if logits[p.Arm] == slices.Max(logits) {
			right++
		}
	}
	return float64(right) / float64(len(points))
}

// digest covers every bit of the weights.
func digest(weights []float32) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%x", weights))
}
