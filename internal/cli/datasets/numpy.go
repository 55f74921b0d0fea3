package datasets

import (
	"context"
	"encoding/json"
	"log/slog"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/npy"
)

// firstArray returns the header of a pattern's first .npy file, or a zero header if it cannot be read.
// Opening the set then reports the error.
func firstArray(ctx context.Context, pattern string, o Options) npy.Header {
	o.Logger = slog.New(slog.DiscardHandler)
	g, err := datafile.NewGroup(datafile.Options(o.Options))
	if err != nil {
		return npy.Header{}
	}
	defer g.Close()
	paths, err := g.Find(ctx, pattern, ".npy")
	if err != nil {
		return npy.Header{}
	}
	f, err := g.Open(ctx, paths[0], len(paths))
	if err != nil {
		return npy.Header{}
	}
	head, _ := f.Peek(ctx, 0, npy.HeadSize)
	h, _ := npy.Parse(head, f.Size)
	return h
}

// holdsRows reports whether an array holds samples rather than tokens.
func holdsRows(h npy.Header) bool {
	return len(h.Shape) > 1 || len(h.Shape) == 1 && (h.Kind() == 'f' || h.Kind() == 'b' || h.Type[0] == '>')
}

// openNumPy chooses a Go type that holds the numbers exactly, and prints no spurious digits.
func openNumPy(ctx context.Context, pattern string, o Options) (samples, error) {
	switch h := firstArray(ctx, pattern, o); {
	case h.Type == "", h.Kind() == 'f' && h.Width() == 8:
		return openRows[float64](ctx, pattern, o, h)
	case h.Kind() == 'f':
		return openRows[float32](ctx, pattern, o, h)
	case h.Kind() == 'u' && h.Width() == 8:
		return openRows[uint64](ctx, pattern, o, h)
	default:
		return openRows[int64](ctx, pattern, o, h)
	}
}

func openRows[N number](ctx context.Context, pattern string, o Options, h npy.Header) (samples, error) {
	s, err := dataset.NumPy[N](ctx, pattern, dataset.NumPyOptions{Options: o.Options})
	var shape []int // of a row
	for _, n := range h.Shape[min(1, len(h.Shape)):] {
		shape = append(shape, int(n))
	}
	return asJSON(s, func(row []N) (json.RawMessage, error) {
		if o.Python {
			return arrayJSON(o.dialect(), row, shape)
		}
		return vectorJSON(o.dialect(), row)
	}), err
}
