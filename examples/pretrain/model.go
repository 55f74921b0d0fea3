package main

import "math"

// The model stands in for yours. It is a table with a row for each token, which
// holds the logits of the token that follows.
const (
	vocab        = 256
	learningRate = 0.02
)

// learn descends the gradient once for each target in a document. It returns the
// mean cross-entropy and the number of targets.
func learn(logits []float32, document []int32) (loss, targets float64) {
	for i, target := range document[1:] {
		row := logits[document[i]*vocab:][:vocab]
		var odds [vocab]float64
		var total float64
		for token, logit := range row {
			odds[token] = math.Exp(float64(logit))
			total += odds[token]
		}
		for token := range row {
			row[token] -= float32(learningRate * odds[token] / total)
		}
		row[target] += learningRate
		loss -= math.Log(odds[target] / total)
		targets++
	}
	return loss / max(targets, 1), targets
}
