package main

import (
	"os"
	"strings"

	"github.com/gomlx/gomlx/core/tensors"

	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/loader"
)

// paragraphs returns the documents of a text file, which blank lines keep apart.
func paragraphs(path string) (loader.Source[string], error) {
	text, err := os.ReadFile(path)
	return loader.FromSlice(strings.Split(strings.ReplaceAll(strings.TrimSpace(string(text)), "\r\n", "\n"), "\n\n")), err
}

// A question is a line of the JSON file.
type question struct {
	Prompt string `json:"prompt"`
}

func prompt(_ loader.Sample, q question) (string, error) { return q.Prompt, nil }

// pack returns the rows for training, and those of a twentieth of each corpus that is held out.
func pack(c config, tok *tokenizer, prose, questions loader.Source[string]) (training, validation loader.Source[loader.Row[int32]]) {
	prose, heldProse := prose.Split(0.05, 1)
	questions, heldQuestions := questions.Split(0.05, 1)
	epochs := func(documents loader.Source[string]) loader.Source[[]int32] {
		return loader.Map(documents.Shuffle(1).Repeat(loader.Forever), tok.encode)
	}
	// The questions' share of the tokens rises from a fiftieth to a tenth.
	mixture := loader.MixTokens(
		loader.Part[[]int32]{Name: "prose", Source: epochs(prose), Weight: 49, Schedule: []loader.Reweight{{At: c.RemixAt, Weight: 9}}},
		loader.Part[[]int32]{Name: "questions", Source: epochs(questions), Weight: 1},
	)
	heldOut := loader.Map(loader.Concat(heldProse, heldQuestions), tok.encode)
	rows := loader.PackOptions{Length: c.Context}
	return loader.Pack(mixture, rows), loader.Pack(heldOut, rows)
}

// collate makes a batch whose inputs are each token and its position, which starts
// again with each document. The labels are the next token, and whether that is of the
// same document. A row's padding has position 0 and no next token.
func collate(_ gomlx.Batch, rows []loader.Row[int32]) (gomlx.Batch, error) {
	n, length := len(rows), len(rows[0].Tokens)
	tokens, positions, next := make([]int32, n*length), make([]int32, n*length), make([]int32, n*length)
	hasNext := make([]bool, n*length)
	for r, row := range rows {
		copy(tokens[r*length:], row.Tokens)
		for d := range row.IDs {
			start, end := r*length+row.Bounds[d], r*length+row.Bounds[d+1]
			for i := start; i < end; i++ {
				positions[i] = int32(i - start)
				if i+1 < end {
					next[i], hasNext[i] = tokens[i+1], true
				}
			}
		}
	}
	return gomlx.Batch{
		Inputs: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(tokens, n, length), tensors.FromFlatDataAndDimensions(positions, n, length)},
		Labels: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(next, n, length, 1), tensors.FromFlatDataAndDimensions(hasNext, n, length)},
	}, nil
}
