package main

import (
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/activation"
	"github.com/gomlx/gomlx/ml/layers/attention"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/initializer"
)

// An architecture is the sizes of a decoder-only transformer. It is exported as config.json.
type architecture struct {
	Vocabulary int `json:"vocab_size" cairn:"fixed"`
	Context    int `json:"n_positions" cairn:"fixed"`
	Width      int `json:"n_embd" cairn:"fixed"`
	Layers     int `json:"n_layer" cairn:"fixed"`
	Heads      int `json:"n_head" cairn:"fixed"`
}

// logits scores each possible next token, for tokens and positions of [rows, length].
func (a architecture) logits(scope *model.Scope, tokens, positions *graph.Node) *graph.Node {
	scope = scope.WithInitializer(initializer.RandomNormalFn(scope, 0.02))
	embed := func(name string, indexes *graph.Node, size int) *graph.Node {
		return layers.Embedding(scope.In("%s", name), graph.InsertAxes(indexes, -1), dtypes.Float32, size, a.Width)
	}
	x := graph.Add(embed("token", tokens, a.Vocabulary), embed("position", positions, a.Context))
	mask := visible(positions)
	for i := range a.Layers {
		block := scope.In("block_%d", i)
		x = graph.Add(x, a.attend(block.In("attention"), x, mask))
		x = graph.Add(x, a.feedForward(block.In("mlp"), x))
	}
	head := scope.In("head")
	return layers.NewDense(head, norm.LayerNorm(head, x, -1).Done(), a.Vocabulary).WithBias(true).Done()
}

func (a architecture) attend(scope *model.Scope, x, mask *graph.Node) *graph.Node {
	x = norm.LayerNorm(scope, x, -1).Done()
	x = attention.SelfAttention(scope, x, a.Heads, a.Width/a.Heads).WithQueryKeyMatrixMask(mask).Done()
	return layers.DropoutStatic(scope, x, 0.1)
}

func (a architecture) feedForward(scope *model.Scope, x *graph.Node) *graph.Node {
	x = layers.NewDense(scope.In("up"), norm.LayerNorm(scope, x, -1).Done(), 4*a.Width).WithBias(true).Done()
	x = layers.NewDense(scope.In("down"), activation.Relu(x), a.Width).WithBias(true).Done()
	return layers.DropoutStatic(scope, x, 0.1)
}

// visible returns a mask of [rows, queries, keys], in which a token sees itself and
// those before it in its own document.
func visible(positions *graph.Node) *graph.Node {
	g, rows, length := positions.Graph(), positions.Shape().Dim(0), positions.Shape().Dim(1)
	pairs := shapes.Make(dtypes.Int32, rows, length, length)
	distance := graph.Sub(graph.Iota(g, pairs, 1), graph.Iota(g, pairs, 2))
	return graph.LogicalAnd(
		graph.GreaterOrEqual(distance, graph.ZerosLike(distance)),
		graph.LessOrEqual(distance, graph.InsertAxes(positions, -1)),
	)
}
