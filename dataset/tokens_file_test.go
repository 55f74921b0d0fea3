package dataset_test

import (
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

func TestOtherFilesOfLLMCAreRefusedByName(t *testing.T) {
	for magic, name := range map[int32]string{
		20240326: "model", 20240803: "model", 20240327: "debug state", 20240328: "tokenizer",
		20240522: "multiple-choice evaluation", 20240527: "optimizer state",
	} {
		opts := files{"a.bin": llmcOf(20240520, 1, 2, "1234"), "b.bin": llmcOf(magic, 1, 2, "1234")}.inMemory(t)
		for _, kind := range []dataset.TokenType{"", dataset.Uint16} {
			_, err := dataset.Tokens(".", dataset.TokenOptions{SeqLen: 1, Type: kind, Options: opts})
			testutil.WantError(t, err, "b.bin: it is an llm.c "+name+" file")
		}
	}
}

func TestDocumentsKeepEveryToken(t *testing.T) {
	long := make([]uint32, 100_000) // more than a buffer
	opts := files{"a.bin": llmcOf(20240801, 7, 100_006, encode[uint32](1, 7, 7, 100_000)+encode(long...)+encode[uint32](7, 2))}.inMemory(t)
	lengths := func(o dataset.DocumentOptions) (lengths []int) {
		o.Options = opts
		documents, err := readAll(dataset.Documents(t.Context(), "a.bin", o))
		testutil.Must(t, err)
		for _, d := range documents {
			lengths = append(lengths, len(d))
		}
		return lengths
	}
	testutil.Equal(t, lengths(dataset.DocumentOptions{EndToken: new(7)}), []int{2, 1, 100_002, 1})
	testutil.Equal(t, lengths(dataset.DocumentOptions{StartToken: new(7)}), []int{1, 1, 100_002, 2})
	_, err := dataset.Tokens("a.bin", dataset.TokenOptions{SeqLen: 1, Type: dataset.Uint16, Options: opts})
	testutil.WantError(t, err, "says that it holds uint32 tokens, but Type is uint16")
}

func TestMegatronIsFoundByAnyOfItsNames(t *testing.T) {
	opts := files{"d/a.b.BIN": encode[uint16](1, 2, 3), "d/a.b.IDX": megatronOf([]int32{2, 1}, 0, 0, 2) + "mm"}.inMemory(t)
	for _, pattern := range []string{"d", "d/*", "d/a.b.BIN", "d/a.b.IDX"} {
		got, err := readAll(dataset.Documents(t.Context(), pattern, dataset.DocumentOptions{Options: opts}))
		testutil.Must(t, err)
		testutil.Equal(t, got, [][]int32{{}, {1, 2, 3}})
	}
}

func TestMegatronFilesThatSortBetweenEachOther(t *testing.T) {
	index := megatronOf([]int32{1}, 0, 1)
	opts := files{"a.bin": encode[uint16](1), "a.de.bin": encode[uint16](2), "a.de.idx": index, "a.idx": index}.inMemory(t)
	got, err := readAll(dataset.Documents(t.Context(), ".", dataset.DocumentOptions{Options: opts}))
	testutil.Must(t, err)
	testutil.Equal(t, got, [][]int32{{1}, {2}})
}
