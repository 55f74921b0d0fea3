// Package safetensors reads and writes the header of a safetensors file: a
// little-endian uint64 N, N bytes of JSON, and then the tensors' data, end to end.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// MetadataKey is the one name that a tensor cannot have.
const MetadataKey = "__metadata__"

// formatKey names the framework in the metadata.
const formatKey = "format"

const (
	prefixSize    = 8
	maxHeaderSize = 100_000_000
)

// A Tensor is an entry of a header.
type Tensor struct {
	Name  string
	DType string
	Shape []int64
	Start int64 // of its data, counted from the start of the file
	Size  int64
}

type entry struct {
	DType   string  `json:"dtype"`
	Shape   []int64 `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// Header returns the bytes that go before the data of tensors, which follow in
// the order given. It sets the Start of each from the Sizes.
func Header(tensors []Tensor) ([]byte, error) {
	header := make([]byte, prefixSize, 100*(1+len(tensors)))
	// Hugging Face's loaders refuse a file that does not name a framework.
	header = fmt.Appendf(header, `{%q:{"format":"pt"}`, MetadataKey)
	var end int64
	for i := range tensors {
		t := &tensors[i]
		name, err := json.Marshal(&t.Name)
		if err != nil {
			return nil, err
		}
		header = append(append(append(header, ','), name...), `:{"dtype":`...)
		header = appendList(append(strconv.AppendQuote(header, t.DType), `,"shape":`...), t.Shape...)
		header = append(appendList(append(header, `,"data_offsets":`...), end, end+t.Size), '}')
		t.Start = end
		end += t.Size
	}
	header = append(header, '}')
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	n := len(header) - prefixSize
	if n > maxHeaderSize {
		return nil, fmt.Errorf("the header of %d tensors exceeds the format's limit of %d bytes", len(tensors), maxHeaderSize)
	}
	binary.LittleEndian.PutUint64(header, uint64(n))
	for i := range tensors {
		tensors[i].Start += int64(len(header))
	}
	return header, nil
}

func appendList(b []byte, numbers ...int64) []byte {
	b = append(b, '[')
	for i, n := range numbers {
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(b, n, 10)
	}
	return append(b, ']')
}

// Read parses and checks the header of a file of the given size. It returns
// the tensors in the order of their data.
func Read(r io.ReaderAt, size int64) ([]Tensor, error) {
	tensors, _, err := readHeader(r, size)
	return tensors, err
}

// ReadWithAliases is Read, and also returns for each tied weight the name of the tensor that has its data.
// The save_model of safetensors stores one of them, and notes the others so in the metadata.
func ReadWithAliases(r io.ReaderAt, size int64) (tensors []Tensor, aliases map[string]string, _ error) {
	tensors, metadata, err := readHeader(r, size)
	stored, aliases := make(map[string]bool, len(tensors)), make(map[string]string)
	for _, t := range tensors {
		stored[t.Name] = true
	}
	for alias, name := range metadata {
		if stored[name] && !stored[alias] && alias != formatKey {
			aliases[alias] = name
		}
	}
	return tensors, aliases, err
}

func readHeader(r io.ReaderAt, size int64) (tensors []Tensor, metadata map[string]string, err error) {
	var prefix [prefixSize]byte
	if size < prefixSize {
		return nil, nil, fmt.Errorf("not a safetensors file: only %d bytes long", size)
	}
	file := io.NewSectionReader(r, 0, size)
	if _, err := io.ReadFull(file, prefix[:]); err != nil {
		return nil, nil, err
	}
	n := binary.LittleEndian.Uint64(prefix[:])
	if n > maxHeaderSize || int64(n) > size-prefixSize {
		return nil, nil, fmt.Errorf("not a safetensors file: it claims a header of %d bytes and has %d in all", n, size)
	}
	header := make([]byte, n)
	if _, err := io.ReadFull(file, header); err != nil {
		return nil, nil, err
	}
	if tensors, metadata, err = parse(header); err != nil {
		return nil, nil, fmt.Errorf("invalid safetensors header: %w", err)
	}
	return tensors, metadata, place(tensors, prefixSize+int64(n), size)
}

// parse goes by tokens, because decoding into a map would hide a repeated name.
func parse(header []byte) (tensors []Tensor, metadata map[string]string, err error) {
	if !bytes.HasPrefix(header, []byte("{")) || !json.Valid(header) {
		return nil, nil, errors.New("not a JSON object")
	}
	dec := json.NewDecoder(bytes.NewReader(header))
	if _, err := dec.Token(); err != nil {
		return nil, nil, err
	}
	seen := make(map[string]bool)
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, nil, err
		}
		name, _ := key.(string)
		if seen[name] {
			return nil, nil, fmt.Errorf("%q appears twice", name)
		}
		seen[name] = true
		if name == MetadataKey {
			if err := dec.Decode(&metadata); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", name, err)
			}
			continue
		}
		t, err := parseTensor(dec, name)
		if err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		tensors = append(tensors, t)
	}
	return tensors, metadata, nil
}

func parseTensor(dec *json.Decoder, name string) (Tensor, error) {
	var e entry
	if err := dec.Decode(&e); err != nil {
		return Tensor{}, err
	}
	if e.Shape == nil {
		return Tensor{}, errors.New("no shape")
	}
	size, err := Size(e.DType, e.Shape)
	if err != nil {
		return Tensor{}, err
	}
	if o := e.Offsets; len(o) != 2 || o[0] < 0 || o[1] < o[0] || o[1]-o[0] != size {
		return Tensor{}, fmt.Errorf("%s %v takes %d bytes, but its offsets are %v", e.DType, e.Shape, size, o)
	}
	return Tensor{name, e.DType, e.Shape, e.Offsets[0], size}, nil
}

// place checks that the tensors exactly fill the file after the header, and
// makes their starts absolute.
func place(tensors []Tensor, dataStart, fileSize int64) error {
	slices.SortStableFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Size, b.Size))
	})
	var end int64
	for i, t := range tensors {
		if t.Start != end {
			return fmt.Errorf("tensor %q starts at offset %d, but the data before it ends at %d", t.Name, t.Start, end)
		}
		end += t.Size
		tensors[i].Start += dataStart
	}
	if end != fileSize-dataStart {
		return fmt.Errorf("the header describes %d bytes of data, but the file has %d", end, fileSize-dataStart)
	}
	return nil
}

// ByAlignment orders wide types first, and then by name. Tensors in that order
// are all aligned in their file.
func ByAlignment(a, b Tensor) int {
	return cmp.Or(cmp.Compare(Bits(b.DType), Bits(a.DType)), cmp.Compare(a.Name, b.Name))
}

// Divide cuts a list of tensors into files of at most limit bytes of data, or
// of one tensor.
func Divide(tensors []Tensor, limit int64) (files [][]Tensor) {
	var size int64
	for _, t := range tensors {
		size += t.Size
		if len(files) == 0 || size > limit {
			files, size = append(files, nil), t.Size
		}
		files[len(files)-1] = append(files[len(files)-1], t)
	}
	return files
}
