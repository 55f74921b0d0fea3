package dataset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/npy"
)

// NumPyOptions configure [NumPy]. The zero value is ready to use.
type NumPyOptions struct{ Options }

// NumPy opens .npy files of integers, floats or booleans, in C or Fortran order. A
// sample is a row, converted as by [MDSNumbers]: one number if the array has one
// dimension, and flattened if it has more than two. The rows of all files must have
// the same shape. A folder stands for its .npy files.
func NumPy[N Number](ctx context.Context, pattern string, opts NumPyOptions) (*Set[[]N], error) {
	return newSet(opts.Options, func(g *datafile.Group) ([]shard.Shard[[]N], string, error) {
		paths, err := g.Find(ctx, pattern, ".npy")
		if err != nil {
			return nil, "", err
		}
		arrays, shards, digests := make([]*matrix, len(paths)), make([]shard.Shard[[]N], len(paths)), make([]uint64, len(paths))
		err = g.OpenAll(ctx, paths, func(i int, f *datafile.File) error {
			head, err := f.Peek(ctx, 0, npy.HeadSize)
			if err != nil {
				return err
			}
			h, err := npy.Parse(head, f.Size)
			if err == nil {
				arrays[i], err = newMatrix(f, h, g.MaxRecord)
			}
			if err == nil {
				shards[i], err = numbersOf[N](arrays[i])
			}
			if err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
			digests[i] = f.Digest
			return nil
		})
		if err != nil {
			return nil, "", err
		}
		for _, m := range arrays {
			if first := arrays[0]; !slices.Equal(m.Shape[1:], first.Shape[1:]) {
				return nil, "", fmt.Errorf("%s has the shape %d, but %s has %d: their rows must be alike", first.Name, first.Shape, m.Name, m.Shape)
			}
		}
		return shards, "numpy, " + datafile.Fingerprint(digests), nil
	})
}

// A matrix is a .npy file that is read row by row.
type matrix struct {
	*datafile.File
	npy.Header
	rows, columns int64
}

func newMatrix(f *datafile.File, h npy.Header, limit int64) (*matrix, error) {
	switch {
	case len(h.Shape) == 0 || h.Len == 0 && h.Shape[0] > 0:
		return nil, fmt.Errorf("it has the shape %d, and so no rows of numbers", h.Shape)
	case len(h.Shape) > 2 && h.Fortran:
		return nil, errors.New("it has more than two dimensions in Fortran order: save numpy.ascontiguousarray of it")
	}
	m := &matrix{f, h, h.Shape[0], h.Len / max(h.Shape[0], 1)}
	if m.columns*m.Width() > limit {
		return nil, tooLarge(limit)
	}
	return m, nil
}

func numbersOf[N Number](m *matrix) (shard.Shard[[]N], error) {
	e := dtype(8*m.Width()) + map[byte]dtype{'i': signedKind, 'f': floatKind}[m.Kind()]
	_, err := convert[N](e, nil) // Floats that are asked for as integers fail at once.
	return rowsOf(m, func(_ []N, row []byte) ([]N, error) { return convert[N](e, row) }), err
}

// rowsOf returns a shard with a sample for each row. decode is given the row's bytes in little-endian
// order.
func rowsOf[N Number](m *matrix, decode func(reuse []N, row []byte) ([]N, error)) shard.Shard[[]N] {
	return shard.Shard[[]N]{Name: m.Name, Samples: m.rows, MemoryBytes: m.Size, Read: shard.OneByOne(func(ctx context.Context, i int64, reuse []N) ([]N, error) {
		row, err := m.row(ctx, i)
		if err != nil {
			return nil, err
		}
		sample, err := decode(reuse, row)
		if err != nil {
			return nil, fmt.Errorf("%s: row %d: %w", m.Name, i, err)
		}
		return sample, nil
	})}
}

func (m *matrix) row(ctx context.Context, i int64) ([]byte, error) {
	width := m.Width()
	row := make([]byte, m.columns*width)
	// A row lies in one piece, or in Fortran order in one for each column.
	piece := int64(len(row))
	if m.Fortran {
		piece = width
	}
	offset := m.Start + i*piece
	for part := range slices.Chunk(row, int(piece)) {
		if err := m.Fill(ctx, part, offset); err != nil {
			return nil, err
		}
		offset += m.rows * piece
	}
	if m.Type[0] == '>' {
		for number := range slices.Chunk(row, int(width)) {
			slices.Reverse(number)
		}
	}
	return row, nil
}
