package dataset_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// counted returns a function that takes the results of opening a set, and returns
// its samples if there are so many.
func counted[T any](t *testing.T, want int) func(*dataset.Set[T], error) []T {
	return func(s *dataset.Set[T], err error) []T {
		t.Helper()
		samples, err := readAll(s, err)
		testutil.Must(t, err)
		testutil.Equal(t, len(samples), want)
		return samples
	}
}

func TestPublicSamples(t *testing.T) {
	ctx, opts := t.Context(), dataset.Options{CacheDir: t.TempDir()}
	path := func(name string) string { return testutil.Sample(t, name) }

	counted[string](t, 32_777)(dataset.Lines(ctx, path("text"), dataset.LineOptions{Options: opts}))
	counted[string](t, 40_000)(dataset.Lines(ctx, path("text"), dataset.LineOptions{KeepBlank: true, Options: opts}))
	counted[[]int32](t, 1)(dataset.Tokens(path("text/tinyshakespeare.txt"), dataset.TokenOptions{SeqLen: 1_115_393}))

	tokens := counted[[]int32](t, 1)(dataset.Tokens(path("nanogpt"), dataset.TokenOptions{SeqLen: 111_539}))[0]
	var sum int32
	for _, token := range tokens {
		sum += token
	}
	testutil.Equal(t, append(tokens[:4:4], sum), []int32{12, 0, 0, 19, 4_011_099})

	documents := counted[[]int32](t, 100)(dataset.Documents(ctx, path("megatron")+"/ag_news_prompt_inputs_document", dataset.DocumentOptions{}))
	testutil.Equal(t, []int{len(documents[0]), len(documents[1]), len(documents[2])}, []int{47, 64, 59})
	testutil.Equal(t, documents[0][:3], []int32{10560, 19248, 7733})
	testutil.Equal(t, counted[[]int32](t, 1)(dataset.Tokens(path("megatron"), dataset.TokenOptions{SeqLen: 5_944}))[0], slices.Concat(documents...))

	type fields = map[string]dataset.MDSField
	colors := counted[fields](t, 100)(dataset.MDS(ctx, path("mds/color"), dataset.MDSOptions{Options: opts}))
	testutil.Equal(t, slices.Sorted(maps.Keys(colors[99])), []string{"_id", "color"})
	counted[fields](t, 5)(dataset.MDS(ctx, path("mds/naive"), dataset.MDSOptions{Options: opts}))
	counted[fields](t, 9_999)(dataset.MDS(ctx, path("mds/multishard"), dataset.MDSOptions{Options: opts}))

	images := counted[dataset.WebSample](t, 90)(dataset.WebDataset(ctx, path("webdataset/sample.tgz"), dataset.WebDatasetOptions{Options: opts}))
	testutil.Equal(t, append(slices.Sorted(maps.Keys(images[0].Fields)), images[0].Key), []string{"cls", "png", "10"})
	counted[dataset.WebSample](t, 100)(dataset.WebDataset(ctx, path("webdataset/mpdata.tar"), dataset.WebDatasetOptions{Options: opts}))

	example, err := dataset.ParseTFExample(counted[[]byte](t, 4)(dataset.TFRecord(ctx, path("tfrecord"), dataset.TFRecordOptions{Options: opts}))[0])
	testutil.Must(t, err)
	testutil.Equal(t, example["x_byte"].Bytes, [][]byte{[]byte("test str")})
	testutil.Equal(t, example["x_int"].Ints[:3], []int64{0, 10, 20})
	testutil.Equal(t, example["x_float"].Floats[:3], []float32{0, 1, 2})

	type identity struct{ Instruction, Output string }
	counted[identity](t, 91)(dataset.JSONLines[identity](ctx, path("json/identity.json"), dataset.JSONOptions{Options: opts}))

	type row struct{ Prompt, Message string }
	counted[row](t, 256)(dataset.JSONLines[row](ctx, path("jsonl/gsm8k_prompts.jsonl"), dataset.JSONOptions{Options: opts}))
	both := counted[row](t, 2)(dataset.JSONLines[row](ctx, path("jsonl")+"/test.jsonl.{gz,zst}", dataset.JSONOptions{}))
	testutil.Equal(t, both, []row{{Message: "this is a test"}, {Message: "this is a test"}})
}
