package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A Table lists the tensors of an item. It holds each as a row of text, in memory as in a
// manifest, which takes a fraction of the room that a [Tensor] does:
//
//	embedding F32 [4096,8] [1,0,88,0,0,-4092][1023,1,0,4]
//
// The name, the type and the shape are followed by runs of pieces. A piece is a list of
// numbers: its file's place in the table, its start, its offset, its shape and its sum. A
// run is a count of pieces, and then what each adds to the numbers of the piece before it,
// without the zeros at the end. Before the first piece stands the whole tensor, at the
// start of file 0. So a tensor that is cut evenly takes two runs at any world size.
//
// The zero value is an empty table.
type Table struct {
	// Files and Rows are exported for package json.
	Files []string `json:"files"`
	Rows  []string `json:"rows"`
	// places is the inverse of Files, once Add has been called.
	places map[string]int
}

// Len returns the number of tensors.
func (t *Table) Len() int { return len(t.Rows) }

// At decodes a tensor.
func (t *Table) At(i int) Tensor {
	tensor, _ := t.parse(t.Rows[i]) // Add has made the row, or UnmarshalJSON has checked it.
	return tensor
}

// Name is At(i).Name, without the cost of the pieces.
func (t *Table) Name(i int) string {
	name, _, _, _ := splitRow(t.Rows[i])
	return name
}

// All decodes the tensors in turn.
func (t *Table) All() iter.Seq[Tensor] {
	return func(yield func(Tensor) bool) {
		for i := range t.Rows {
			if !yield(t.At(i)) {
				return
			}
		}
	}
}

// Add appends a tensor, whose pieces must have its dimensions and lie in different files.
func (t *Table) Add(tensor Tensor) {
	row := append(append(make([]byte, 0, 256), tensor.Name...), ' ')
	row = append(appendList(append(append(row, tensor.DType...), ' '), tensor.Shape), ' ')
	last, run, next := origin(make([]int64, 0, usualNumbers), tensor.Shape), make([]int64, 0, usualNumbers), make([]int64, 0, usualNumbers)
	for _, p := range tensor.Pieces {
		next = numbersOf(append(next[:0], 1), t.placeOf(p.File), p)
		for i := range last {
			last[i], next[1+i] = next[1+i], next[1+i]-last[i]
		}
		if len(run) > 0 && slices.Equal(run[1:], next[1:]) {
			run[0]++
			continue
		}
		row = appendRun(row, run)
		run, next = next, run
	}
	t.Rows = append(t.Rows, string(appendRun(row, run)))
}

func (t *Table) placeOf(file string) int {
	place, ok := t.places[file]
	if ok {
		return place
	}
	if t.places == nil {
		t.places = make(map[string]int)
	}
	t.places[file], t.Files = len(t.Files), append(t.Files, file)
	return len(t.Files) - 1
}

// usualNumbers is room for a run, which stays on the stack. That spares a state of many
// tensors most of its garbage.
const usualNumbers = 16

// origin appends the numbers that stand before a tensor's first piece.
func origin(numbers, shape []int64) []int64 {
	return append(append(append(numbers, make([]int64, 2+len(shape))...), shape...), 0)
}

func numbersOf(numbers []int64, file int, p Piece) []int64 {
	numbers = append(numbers, int64(file), p.Start)
	return append(append(append(numbers, p.Offset...), p.Shape...), int64(p.Sum))
}

func appendRun(row []byte, run []int64) []byte {
	if len(run) == 0 {
		return row
	}
	for run[len(run)-1] == 0 {
		run = run[:len(run)-1]
	}
	return appendList(row, run)
}

func appendList(row []byte, numbers []int64) []byte {
	row = append(row, '[')
	for i, n := range numbers {
		if i > 0 {
			row = append(row, ',')
		}
		row = strconv.AppendInt(row, n, 10)
	}
	return append(row, ']')
}

// splitRow goes from the end, since a name may hold spaces.
func splitRow(row string) (name, dtype, shape, runs string) {
	for _, field := range []*string{&runs, &shape, &dtype} {
		space := strings.LastIndexByte(row, ' ')
		row, *field = row[:max(space, 0)], row[space+1:]
	}
	return row, dtype, shape, runs
}

var errMalformed = errors.New("its row is malformed")

// cutList appends the numbers of the list that text begins with.
func cutList(numbers []int64, text string) (_ []int64, rest string, _ error) {
	text, opened := strings.CutPrefix(text, "[")
	list, rest, closed := strings.Cut(text, "]")
	if !opened || !closed {
		return nil, "", errMalformed
	}
	for list != "" {
		var number string
		number, list, _ = strings.Cut(list, ",")
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil {
			return nil, "", errMalformed
		}
		numbers = append(numbers, n)
	}
	return numbers, rest, nil
}

func (t *Table) parse(row string) (tensor Tensor, err error) {
	var shape, runs string
	tensor.Name, tensor.DType, shape, runs = splitRow(row)
	if tensor.Shape, shape, err = cutList([]int64{}, shape); err != nil || shape != "" {
		return tensor, errMalformed
	}
	dims, last, run := len(tensor.Shape), origin(make([]int64, 0, usualNumbers), tensor.Shape), make([]int64, 0, usualNumbers)
	for runs != "" {
		run, runs, err = cutList(run[:0], runs)
		if err != nil || len(run) == 0 || len(run) > 1+len(last) || run[0] < 1 || run[0] > int64(len(t.Files)-len(tensor.Pieces)) {
			return tensor, errMalformed
		}
		tensor.Pieces = slices.Grow(tensor.Pieces, int(run[0]))
		for range run[0] {
			for i, step := range run[1:] {
				last[i] += step
			}
			if last[0] < 0 || last[0] >= int64(len(t.Files)) {
				return tensor, errMalformed
			}
			box := append(make([]int64, 0, 2*dims), last[2:2+2*dims]...)
			tensor.Pieces = append(tensor.Pieces, Piece{Box{box[:dims:dims], box[dims:]}, t.Files[last[0]], last[1], Sum(last[2+2*dims])})
		}
	}
	return tensor, nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Table) UnmarshalJSON(data []byte) (err error) {
	if bytes.HasPrefix(data, []byte("[")) {
		*t, err = tableOfFormatOne(data)
	} else {
		type plain Table // without this method
		err = json.Unmarshal(data, (*plain)(t))
	}
	if err != nil {
		return err
	}
	for _, row := range t.Rows {
		if tensor, err := t.parse(row); err != nil {
			return fmt.Errorf("tensor %q: %w", tensor.Name, err)
		}
	}
	return nil
}

// tableOfFormatOne reads a list of objects, one for each tensor.
func tableOfFormatOne(data []byte) (t Table, _ error) {
	var tensors []Tensor
	if err := json.Unmarshal(data, &tensors); err != nil {
		return t, err
	}
	for _, tensor := range tensors {
		if err := tensor.CheckCover(); err != nil {
			return t, fmt.Errorf("tensor %q: %w", tensor.Name, err)
		}
		t.Add(tensor)
	}
	return t, nil
}
