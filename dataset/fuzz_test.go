package dataset_test

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
)

func refuseOnlyWithErrors(t *testing.T, err error) {
	if errors.Is(err, guard.ErrPanic) {
		t.Fatal(err)
	}
}

// bothWays checks that an index and a stream find the same samples in a file, or
// both a fault.
func bothWays[T any](t *testing.T, content string, open func(dataset.Options) (*dataset.Set[T], error)) {
	opts := files{"a.bin": content}.inMemory(t)
	opts.MaxRecord = 1 << 16
	indexed, indexErr := readAll(open(opts))
	opts.Stream = true
	streamed, streamErr := readAll(open(opts))
	refuseOnlyWithErrors(t, errors.Join(indexErr, streamErr))
	if (indexErr == nil) != (streamErr == nil) && len(content) < 1<<14 {
		t.Fatalf("indexed: %v\nstreamed: %v", indexErr, streamErr)
	}
	if indexErr == nil && streamErr == nil {
		testutil.Equal(t, indexed, streamed)
	}
}

func seedWith(f *testing.F, names ...string) {
	for _, name := range names {
		for _, content := range formatNamed(name).write([]int{1, 22, 333}) {
			f.Add(content)
			f.Add(gzipped(content))
		}
	}
}

func FuzzText(f *testing.F) {
	seedWith(f, "lines", "csv")
	for _, save := range waysToSave {
		f.Add(save("A title\n\na;b\n\"x\"\"\n\";1\ny;" + awkward + "\n"))
	}
	f.Fuzz(func(t *testing.T, content string) {
		dataset.SetPartSize(t, int64(len(content)/3+1))
		bothWays(t, content, func(opts dataset.Options) (*dataset.Set[string], error) {
			return dataset.Lines(t.Context(), "a.bin", dataset.LineOptions{KeepBlank: len(content)%2 == 0, Options: opts})
		})
		bothWays(t, content, func(opts dataset.Options) (*dataset.Set[map[string]string], error) {
			return dataset.CSV(t.Context(), "a.bin", dataset.CSVOptions{Options: opts})
		})
	})
}

func FuzzJSONFiles(f *testing.F) {
	seedWith(f, "jsonl", "json array", "json field")
	f.Add("[\n{\"a\": [NaN, \"]\"]}, -Infinity]")
	f.Fuzz(func(t *testing.T, content string) {
		for _, field := range []string{"", "data", dataset.WholeValues, dataset.WholeArray} {
			bothWays(t, content, func(opts dataset.Options) (*dataset.Set[json.RawMessage], error) {
				return dataset.JSONLines[json.RawMessage](t.Context(), "a.bin", dataset.JSONOptions{Field: field, Options: opts})
			})
		}
	})
}

func FuzzRecords(f *testing.F) {
	seedWith(f, "webdataset", "tfrecord")
	f.Fuzz(func(t *testing.T, content string) {
		bothWays(t, content, func(opts dataset.Options) (*dataset.Set[dataset.WebSample], error) {
			return dataset.WebDataset(t.Context(), "a.bin", dataset.WebDatasetOptions{Options: opts})
		})
		bothWays(t, content, func(opts dataset.Options) (*dataset.Set[[]byte], error) {
			return dataset.TFRecord(t.Context(), "a.bin", dataset.TFRecordOptions{Options: opts})
		})
	})
}

func FuzzTokens(f *testing.F) {
	seedWith(f, "llm.c", "npy", "npy of rows", "bare tokens")
	f.Fuzz(func(t *testing.T, content string) {
		bothWays(t, content, func(opts dataset.Options) (*dataset.Set[[]int32], error) {
			return dataset.Documents(t.Context(), "a.bin", dataset.DocumentOptions{StartToken: new(9999), Options: opts})
		})
	})
}

// FuzzIndexes changes the two files of the formats that bring an index.
func FuzzIndexes(f *testing.F) {
	names := []string{"megatron", "mds", "mds of zstd"}
	for i, name := range names {
		all := formatNamed(name).write([]int{1, 22, 333})
		paths := slices.Sorted(maps.Keys(all))
		f.Add(uint8(i), all[paths[0]], all[paths[1]])
	}
	f.Fuzz(func(t *testing.T, i uint8, first, second string) {
		format := formatNamed(names[int(i)%len(names)])
		paths := slices.Sorted(maps.Keys(format.write([]int{1})))
		opts := files{paths[0]: first, paths[1]: second}.inMemory(t)
		opts.MaxRecord = 1 << 16
		_, err := format.read(t.Context(), "d", opts)
		refuseOnlyWithErrors(t, err)
	})
}

func FuzzFields(f *testing.F) {
	f.Add("ndarray", []byte("\x11\x04\x02abcd"))
	f.Add("ndarray:float16:1,2", []byte("abcd"))
	f.Add("int8", []byte("\x0a\x0e\x0a\x0c\x0a\x01a\x12\x07\x1a\x05\x0a\x03\x01\x02\x03"))
	f.Fuzz(func(t *testing.T, encoding string, data []byte) {
		_, _ = dataset.ParseTFExample(data)
		values, shape, err := dataset.MDSNumbers[float64](dataset.MDSField{Encoding: encoding, Data: data})
		n := 1
		for _, size := range shape {
			n *= size
		}
		if err == nil {
			testutil.Equal(t, len(values), n)
		}
	})
}
