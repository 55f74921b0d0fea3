package main

import "math"

const (
	vocab        = 256 // A token is a byte.
	learningRate = 1
)

// A model stands in for yours. Both of its tables have a row for each token, and
// the sum of the two rows is the logits of the token that follows.
type model struct{ base, delta []float32 }

func newModel() *model {
	return &model{make([]float32, vocab*vocab), make([]float32, vocab*vocab)}
}

// pass returns the mean cross-entropy of the response, and trains the adapter at
// the given rate. The prompt's tokens are no targets.
func (m *model) pass(e example, rate float64) (loss float64) {
	text := "\n" + e.Prompt + e.Response
	for i := len(text) - len(e.Response); i < len(text); i++ {
		start, target := int(text[i-1])*vocab, text[i]
		base, delta := m.base[start:][:vocab], m.delta[start:][:vocab]
		var odds [vocab]float64
		var total float64
		for token := range odds {
			odds[token] = math.Exp(float64(base[token] + delta[token]))
			total += odds[token]
		}
		for token := range delta {
			delta[token] -= float32(rate * odds[token] / total)
		}
		delta[target] += float32(rate)
		loss -= math.Log(odds[target] / total)
	}
	return loss / float64(len(e.Response))
}
