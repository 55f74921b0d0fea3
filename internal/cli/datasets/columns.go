package datasets

import (
	"context"
	"encoding/json"

	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/datafile"
)

func openArrow(ctx context.Context, pattern string, o Options) (samples, error) {
	opts := arrow.Options{Columns: o.Columns, Options: o.Options}
	if o.Python {
		s, err := arrow.Open[datafile.PythonJSON](ctx, pattern, opts)
		return jsonSet[datafile.PythonJSON]{s, fromPython}, err
	}
	return arrow.Open[json.RawMessage](ctx, pattern, opts)
}

func openParquet(ctx context.Context, pattern string, o Options) (samples, error) {
	opts := parquet.Options{Columns: o.Columns, Options: o.Options}
	if o.Python {
		s, err := parquet.Open[datafile.PythonJSON](ctx, pattern, opts)
		return jsonSet[datafile.PythonJSON]{s, fromPython}, err
	}
	return parquet.Open[json.RawMessage](ctx, pattern, opts)
}
