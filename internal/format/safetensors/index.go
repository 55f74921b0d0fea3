package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// An Index is the model.safetensors.index.json of a model in several files, as it is written.
type Index struct {
	Metadata struct {
		TotalSize int64 `json:"total_size"`
	} `json:"metadata"`
	// WeightMap gives the file of each tensor.
	WeightMap map[string]string `json:"weight_map"`
}

// IsIndex reports whether a file's name is that of an index.
func IsIndex(name string) bool { return strings.HasSuffix(strings.ToLower(name), ".json") }

// maxIndexSize is far above that of any model.
const maxIndexSize = 100 << 20

// A Place is where an index says that a tensor is.
type Place struct {
	File string // beside the index
	// Name is the tensor's name in that file. It differs from its own for a tied weight.
	Name string
}

// ReadIndex returns the place of each tensor. Writers put what they like in an index's
// metadata, so only its aliases are looked at: huggingface_hub notes there what
// save_model notes in a header, and [ReadWithAliases] resolves.
func ReadIndex(r io.Reader) (map[string]Place, error) {
	var index struct {
		Metadata  map[string]any    `json:"metadata"`
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.NewDecoder(io.LimitReader(r, maxIndexSize)).Decode(&index); err != nil {
		return nil, err
	}
	if len(index.WeightMap) == 0 {
		return nil, errors.New("it has no weight_map")
	}
	places := make(map[string]Place)
	for alias, value := range index.Metadata {
		if name, ok := value.(string); ok && index.WeightMap[name] != "" && alias != formatKey {
			places[alias] = Place{index.WeightMap[name], name}
		}
	}
	for name, file := range index.WeightMap {
		if file == "" || file[0] == '.' || strings.ContainsAny(file, `/\`) {
			return nil, fmt.Errorf("the file %q of tensor %q leaves the folder", file, name)
		}
		places[name] = Place{file, name}
	}
	return places, nil
}
