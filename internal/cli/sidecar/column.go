package sidecar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/goccy/go-json"
)

// tokensOf returns the tokens that a record has under a key.
func tokensOf(record []byte, key string) ([]int32, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(record, &fields); err != nil {
		return nil, fmt.Errorf("it has no column %q: %w", key, err)
	}
	field, ok := fields[key]
	if !ok {
		return nil, fmt.Errorf("it has no column %q, only %q", key, slices.Sorted(maps.Keys(fields)))
	}
	wide, err := integersOf(field)
	if err != nil {
		return nil, fmt.Errorf("its column %q holds no list of integers, but %.40s", key, field)
	}
	tokens := make([]int32, len(wide))
	for i, token := range wide {
		if tokens[i] = int32(token); int64(tokens[i]) != token {
			return nil, fmt.Errorf("its column %q holds %d, which is too large for a token", key, token)
		}
	}
	return tokens, nil
}

// integersOf takes a list, or an array as package datasets writes it for Python.
func integersOf(field json.RawMessage) (integers []int64, _ error) {
	var binaryForm struct {
		Array [3]json.RawMessage `json:"$array"`
	}
	var data []byte
	switch {
	case field[0] == '[' && !slices.Contains(field, 'n'): // A null would be read as 0.
		err := json.Unmarshal(field, &integers)
		return integers, err
	case json.Unmarshal(field, &binaryForm) != nil, string(binaryForm.Array[0]) != `"int64"`, json.Unmarshal(binaryForm.Array[2], &data) != nil:
		return nil, errors.ErrUnsupported
	}
	integers = make([]int64, len(data)/8)
	_, err := binary.Decode(data, binary.LittleEndian, integers)
	return integers, err
}
