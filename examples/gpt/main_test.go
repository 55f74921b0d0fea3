package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gomlx"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

var tiny = architecture{Vocabulary: 300, Context: 16, Width: 16, Layers: 1, Heads: 2}

func TestTokensAreGPT2s(t *testing.T) {
	for size, want := range map[int][]int32{
		50257: {15496, 262, 995, 50256},
		1024:  {39, 695, 78, 262, 995, 1023},
		257:   {39, 68, 75, 75, 78, 220, 83, 71, 68, 220, 86, 78, 81, 75, 67, 256},
	} {
		tok, err := newTokenizer(size)
		testutil.Must(t, err)
		got, err := tok.encode(loader.Sample{}, "Hello the world")
		testutil.Must(t, err)
		testutil.Equal(t, got, want)
	}
	_, err := newTokenizer(256)
	testutil.WantError(t, err, "257 to 50257")
}

// twoDocuments returns a batch of one row, which ends in padding.
func twoDocuments(t *testing.T, tokens ...int32) gomlx.Batch {
	b, err := collate(gomlx.Batch{}, []loader.Row[int32]{{Tokens: append(tokens, 0), Bounds: []int{0, 2, 5}, IDs: []int64{7, 8}}})
	testutil.Must(t, err)
	return b
}

func TestNoLabelCrossesADocumentsEnd(t *testing.T) {
	b := twoDocuments(t, 1, 2, 3, 4, 5)
	testutil.Equal(t, tensors.MustCopyFlatData[int32](b.Inputs[1]), []int32{0, 1, 0, 1, 2, 0})
	testutil.Equal(t, tensors.MustCopyFlatData[int32](b.Labels[0]), []int32{2, 0, 4, 5, 0, 0})
	testutil.Equal(t, tensors.MustCopyFlatData[bool](b.Labels[1]), []bool{true, false, true, true, false, false})
}

func TestATokenIsSeenOnlyLaterInItsDocument(t *testing.T) {
	exec := model.MustNewExec1(gobackend.GetBackend(), model.NewStore(), tiny.logits)
	logits := func(tokens ...int32) [][]float32 {
		b := twoDocuments(t, tokens...)
		return exec.MustCall(b.Inputs[0], b.Inputs[1]).Value().([][][]float32)[0]
	}
	before := logits(1, 2, 3, 4, 5)
	for changed, want := range [][]int{{0, 1}, {1}, {2, 3, 4}, {3, 4}, {4}} {
		tokens := []int32{1, 2, 3, 4, 5}
		tokens[changed] = 99
		var affected []int
		for i, after := range logits(tokens...) {
			if !slices.Equal(after, before[i]) {
				affected = append(affected, i)
			}
		}
		testutil.Equal(t, affected, want)
	}
}

// bestLoss trains a new run, and returns the score of its best checkpoint.
func bestLoss(t *testing.T, prose, questions string) float64 {
	dir := t.TempDir()
	c := config{architecture: tiny, Steps: 12, Rows: 32, Accumulate: 2, LearningRate: 0.04, RemixAt: 5000, EvalEvery: 6}
	testutil.Must(t, pretrain(t.Context(), dir, prose, questions, c))

	folder, err := storage.Dir(dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
	testutil.Must(t, err)
	defer store.Close()
	entries, err := store.List(t.Context())
	testutil.Must(t, err)
	best := slices.IndexFunc(entries, func(e checkpoint.Entry) bool { return e.Best })
	if best < 0 {
		t.Fatalf("no checkpoint is the best: %+v", entries)
	}
	return *entries[best].Score
}

func TestLossFallsAlikeOnPublicText(t *testing.T) {
	testutil.Slow(t)
	t.Chdir("../..") // The samples lie beside the root module.
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	text, err := os.ReadFile(testutil.Sample(t, "text/tinyshakespeare.txt"))
	testutil.Must(t, err)
	prose, questions := filepath.Join(t.TempDir(), "prose.txt"), testutil.Sample(t, "jsonl/gsm8k_prompts.jsonl")
	testutil.Must(t, os.WriteFile(prose, text[:20_000], 0o666))

	loss := bestLoss(t, prose, questions)
	if loss > 4.5 {
		t.Errorf("the loss is %g, want less than 4.5; a guess among 300 tokens has 5.7", loss)
	}
	testutil.Equal(t, bestLoss(t, prose, questions), loss)
}
