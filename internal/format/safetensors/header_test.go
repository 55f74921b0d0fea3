package safetensors

import (
	"bytes"
	"encoding/binary"
	"os"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func file(header string, dataSize int) []byte {
	data := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return append(data, make([]byte, dataSize)...)
}

func read(data []byte) ([]Tensor, error) { return Read(bytes.NewReader(data), int64(len(data))) }

const twoBytes = `{"dtype":"U8","shape":[2],"data_offsets":[0,2]}`

var invalid = map[string][]byte{
	"only 3 bytes":      {1, 2, 3},
	"claims a header":   bytes.Repeat([]byte{0xff}, 16),
	"not a JSON object": file(`[]`, 0),
	"appears twice":     file(`{"a":`+twoBytes+`,"a":`+twoBytes+`}`, 2),
	"starts at offset":  file(`{"a":`+twoBytes+`,"b":`+twoBytes+`}`, 4),
	"the file has 3":    file(`{"a":`+twoBytes+`}`, 3),
	"unknown element":   file(`{"a":{"dtype":"F7","shape":[],"data_offsets":[0,1]}}`, 1),
	"impossible shape":  file(`{"a":{"dtype":"U8","shape":[4611686018427387904,4],"data_offsets":[0,0]}}`, 0),
	"whole number":      file(`{"a":{"dtype":"F4","shape":[3],"data_offsets":[0,2]}}`, 2),
	"its offsets are":   file(`{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}}`, 2),
	"no shape":          file(`{"a":{"dtype":"U8","data_offsets":[0,1]}}`, 1),
	"__metadata__":      file(`{"__metadata__":{"n":1}}`, 0),
}

func TestInvalidFiles(t *testing.T) {
	for want, data := range invalid {
		_, err := read(data)
		testutil.WantError(t, err, want)
	}
}

func TestRoundTrip(t *testing.T) {
	tensors := []Tensor{
		{Name: "scalar", DType: "F64", Size: 8},
		{Name: "empty", DType: "I32", Shape: []int64{0, 3}},
		{Name: `odd "é" <name>`, DType: "F6_E2M3", Shape: []int64{2, 2}, Size: 3},
	}
	header, err := Header(tensors)
	testutil.Must(t, err)
	testutil.Equal(t, len(header)%8, 0)
	got, err := read(append(header, make([]byte, 11)...))
	testutil.Must(t, err)
	testutil.Equal(t, got, tensors)
}

func TestPublicSample(t *testing.T) {
	data, err := os.ReadFile(testutil.Sample(t, "safetensors/silero_vad_16k.safetensors"))
	testutil.Must(t, err)
	tensors, err := read(data)
	testutil.Must(t, err)
	var values int64
	for _, tensor := range tensors {
		values += tensor.Size / 4
	}
	testutil.Equal(t, len(tensors), 15)
	testutil.Equal(t, values, 309_633)
}

func FuzzRead(f *testing.F) {
	f.Add(file(`{"a":`+twoBytes+`}`, 2))
	for _, data := range invalid {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		tensors, err := read(data)
		if err != nil {
			return
		}
		for _, tensor := range tensors {
			if tensor.Start < prefixSize || tensor.Size < 0 || tensor.Start+tensor.Size > int64(len(data)) {
				t.Fatalf("accepted %+v in a file of %d bytes", tensor, len(data))
			}
		}
	})
}
