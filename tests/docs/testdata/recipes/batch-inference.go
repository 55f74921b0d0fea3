package docs

import (
	"context"

	"github.com/cairn/cairn/loader"
)

type result struct {
	ID    int64
	Score float64
}

var (
	ctx   context.Context
	data  *loader.Loader[[]string]
	score func(string) float64
)
