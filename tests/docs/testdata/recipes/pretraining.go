package docs

import (
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

var (
	prose, code *dataset.Set[string]
	tokenize    func(loader.Sample, string) ([]int32, error)
	documents   func(*dataset.Set[string]) loader.Source[[]int32]
)
