package dataset

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/npy"
	"github.com/cairn/cairn/internal/datafile/option"
	"github.com/cairn/cairn/internal/storeurl"
)

// A tokenFile is a file that has tokens from an offset to its end.
type tokenFile struct {
	*datafile.File
	kind  TokenType
	start int64
	index *megatronIndex // nil unless there is one
	// matrix is nil unless the tokens come in rows, each of which is a sample.
	matrix *matrix
}

func (f *tokenFile) tokens() int64 { return (f.Size - f.start) / f.kind.width() }

// read returns n tokens from an offset on.
func (f *tokenFile) read(ctx context.Context, offset, n int64, reuse []int32) ([]int32, error) {
	return withBytes(ctx, f.File, offset, n*f.kind.width(), func(raw []byte) ([]int32, error) { return f.decode(offset, raw, reuse) })
}

func (f *tokenFile) decode(offset int64, raw []byte, reuse []int32) ([]int32, error) {
	tokens, err := f.kind.decode(reuse, raw)
	if err != nil {
		err = fmt.Errorf("%s: at offset %d: %w", f.Name, offset, err)
	}
	return tokens, err
}

// readMapped decodes n tokens at each offset straight from the file's memory map. If it
// reports false, read returns the tokens or the error.
func (f *tokenFile) readMapped(offsets []int64, n int64, out [][]int32) bool {
	var err error
	viewed := f.View(offsets, n*f.kind.width(), func(i int, raw []byte) {
		if err == nil {
			out[i], err = f.kind.decode(out[i], raw)
		}
	})
	return viewed && err == nil
}

// findTokenFiles also accepts a Megatron pair by the name of its .idx, or by its name without an
// extension.
func findTokenFiles(ctx context.Context, g *datafile.Group, pattern string, asked TokenType) ([]string, error) {
	if asked != "" && !slices.Contains([]TokenType{Bytes, Uint16, Uint32}, asked) {
		return nil, fmt.Errorf("%q is not a token type: there are %s, %s and %s", asked, Bytes, Uint16, Uint32)
	}
	extensions := []string{".bin", ".idx", ".npy"}
	if asked == Bytes {
		extensions = []string{".txt", ".text", ".md"}
	}
	paths, err := g.Find(ctx, pattern, extensions...)
	if errors.Is(err, fs.ErrNotExist) {
		if found, prefixErr := g.Find(ctx, storeurl.Extend(pattern, ".idx")); prefixErr == nil {
			paths, err = found, nil
		}
	}
	if err != nil {
		return nil, err
	}
	var data []string
	seen := make(map[string]bool, len(paths))
	for _, p := range paths {
		if strings.EqualFold(path.Ext(p), ".idx") {
			p = sibling(p, ".bin")
		}
		if !seen[p] {
			seen[p], data = true, append(data, p)
		}
	}
	return data, g.CheckDistinct(data)
}

// sibling returns a path with another extension, in upper case if the old extension was.
func sibling(p, extension string) string {
	own := path.Ext(p)
	if own == strings.ToUpper(own) {
		extension = strings.ToUpper(extension)
	}
	return strings.TrimSuffix(p, own) + extension
}

func openTokenFiles(ctx context.Context, g *datafile.Group, pattern string, asked TokenType) ([]*tokenFile, error) {
	paths, err := findTokenFiles(ctx, g, pattern, asked)
	if err != nil {
		return nil, err
	}
	files := make([]*tokenFile, len(paths))
	err = g.OpenAll(ctx, paths, func(i int, f *datafile.File) (err error) {
		files[i] = &tokenFile{File: f}
		if asked != Bytes && strings.EqualFold(path.Ext(f.Path), ".bin") {
			if files[i].index, err = openMegatronIndex(ctx, g, f, len(paths)); err != nil {
				return err
			}
		}
		return files[i].identify(ctx, asked, g.MaxRecord)
	})
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		if f.index != nil {
			g.Include(f.index.File)
		}
		if (f.kind == Bytes) != (files[0].kind == Bytes) {
			return nil, fmt.Errorf("%s holds %s, but %s holds %s", files[0].Name, files[0].kind, f.Name, f.kind)
		}
	}
	return files, nil
}

// identify finds the type and the start of the tokens.
func (f *tokenFile) identify(ctx context.Context, asked TokenType, limit int64) error {
	head, err := f.Peek(ctx, 0, npy.HeadSize)
	if err != nil {
		return err
	}
	declared := int64(-1)
	switch {
	case f.index != nil:
		f.kind = f.index.kind
	case f.Size == 0:
		return fmt.Errorf("%s is empty", f.Name)
	case datafile.TrimCompression(f.Name) != f.Name && datafile.CompressionOf(head) != "":
		return fmt.Errorf("%s is %s data, but tokens are read in any order: unpack it", f.Name, datafile.CompressionOf(head))
	case asked == Bytes:
		f.kind = Bytes
	case bytes.HasPrefix(head, []byte(npy.Magic)):
		err = f.identifyNPY(head, limit)
	case isLLMC(head):
		f.kind, f.start, declared, err = parseLLMC(head)
	case asked != "":
		f.kind = asked
	default:
		f.kind, err = inferType(f.Name, head)
	}
	switch size := f.Size - f.start; {
	case err != nil:
		return fmt.Errorf("%s: %w", f.Name, err)
	case asked != "" && asked != f.kind && (asked != Uint32 || f.kind != int32Tokens):
		return option.TokenType.Errorf("%s says that it holds %s tokens, but Type is %s", f.Name, f.kind, asked)
	case declared >= 0 && (size < 0 || size%f.kind.width() != 0 || f.tokens() != declared):
		return fmt.Errorf("%s is cut off or damaged: its header declares %d %s tokens from offset %d, but it ends at offset %d", f.Name, declared, f.kind, f.start, f.Size)
	case size%f.kind.width() != 0:
		return fmt.Errorf("%s has %d bytes, which is not a whole number of %s tokens", f.Name, f.Size, f.kind)
	}
	return nil
}

// inferType goes by the file's extension, and refuses content that looks like something else.
func inferType(name string, head []byte) (TokenType, error) {
	if c := datafile.CompressionOf(head); c != "" {
		return "", option.TokenType.Errorf("it looks like %s data, not bare tokens: unpack it, or set Type if it is not", c)
	}
	switch strings.ToLower(path.Ext(name)) {
	case ".txt", ".text", ".md":
		return Bytes, nil
	case ".bin":
		switch {
		case looksLikeInt64(head):
			return "", option.TokenType.Errorf("it looks like int64 tokens, though .bin implies uint16: save them with numpy.save, or set Type if they are not")
		case looksLikeUint32(head):
			return "", option.TokenType.Errorf("it looks like uint32 tokens, though .bin implies uint16: set Type")
		}
		return Uint16, nil
	}
	return "", option.TokenType.Errorf("it has no header, and its name does not say how it stores tokens: set Type")
}

// looksLikeUint32 reports whether every second uint16 is tiny and the others
// are not, which is how a vocabulary of up to a million looks in 32 bits.
func looksLikeUint32(head []byte) bool {
	var low, high uint16
	for i := 0; i+4 <= len(head); i += 4 {
		low = max(low, binary.LittleEndian.Uint16(head[i:]))
		high = max(high, binary.LittleEndian.Uint16(head[i+2:]))
	}
	return len(head) >= 64 && high < 16 && low > 4*high
}

// looksLikeInt64 reports whether every second uint32 is zero, as in an array of
// NumPy's default type.
func looksLikeInt64(head []byte) bool {
	var bits uint64
	for i := 0; i+8 <= len(head); i += 8 {
		bits |= binary.LittleEndian.Uint64(head[i:])
	}
	return len(head) >= 64 && bits != 0 && bits>>32 == 0
}

var npyKinds = map[string]TokenType{
	"|u1": Bytes, "|i1": int8Tokens, "<u2": Uint16, "<i2": int16Tokens,
	"<u4": Uint32, "<i4": int32Tokens, "<u8": uint64Tokens, "<i8": int64Tokens,
}

func (f *tokenFile) identifyNPY(head []byte, limit int64) error {
	h, err := npy.Parse(head, f.Size)
	if err != nil {
		return err
	}
	f.kind, f.start = npyKinds[h.Type], h.Start
	switch {
	case f.kind == "":
		return fmt.Errorf("it is a NumPy array of %q, but tokens are little-endian integers: dataset.NumPy reads any numbers", h.Type)
	case len(h.Shape) == 2:
		f.matrix, err = newMatrix(f.File, h, limit)
	case len(h.Shape) != 1:
		return fmt.Errorf("it is a NumPy array of the shape %d, but tokens have one dimension or two", h.Shape)
	}
	return err
}
