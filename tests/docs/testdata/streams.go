package docs

import (
	"context"
	"testing"

	"github.com/cairn/cairn/loader"
)

type Row struct{ Text string }

var (
	ctx        context.Context
	t          *testing.T
	src        loader.Source[Row]
	openCursor func(ctx context.Context, index, count int, state []byte) (loader.Iterator[Row], error)
)
