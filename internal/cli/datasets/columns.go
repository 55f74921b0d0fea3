package datasets

import (
	"context"
	"encoding/json"

	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/dataset/parquet"
)

func openArrow(ctx context.Context, pattern string, o Options) (samples, error) {
	return arrow.Open[json.RawMessage](ctx, pattern, arrow.Options{Columns: o.Columns, Options: o.Options})
}

func openParquet(ctx context.Context, pattern string, o Options) (samples, error) {
	return parquet.Open[json.RawMessage](ctx, pattern, parquet.Options{Columns: o.Columns, Options: o.Options})
}
