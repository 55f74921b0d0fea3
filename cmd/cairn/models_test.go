//go:build integration

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// TestRealModel takes distilbert/distilgpt2 through a run, with transformers and PyTorch as the judges.
func TestRealModel(t *testing.T) {
	script, err := filepath.Abs("testdata/models.py")
	testutil.Must(t, err)
	t.Chdir(t.TempDir())
	python := func(args ...string) {
		t.Helper()
		wantOutput(t, "equal", "python3", append([]string{script}, args...)...)
	}
	export := func(run, out string, args ...string) {
		t.Helper()
		wantOutput(t, "wrote", "cairn", append([]string{"export", run, "--out", out}, args...)...)
	}
	python("fetch", ".")

	// The head has the embeddings' memory in one, and its own in the other.
	for model, tied := range map[string]bool{"float32": true, "bfloat16": false} {
		tuneImported(t, model, tied)
		export(model+".run", model+".1", "--step", "1")
		python("same_logits", model, model+".1")
	}
	export("float32.run", "2", "--step", "2")
	export("float32.run", "3")
	for _, dtype := range []string{"bfloat16", "float16", "float64"} {
		export("float32.run", "as."+dtype, "--dtype", dtype)
		python("same_mean", dtype, "as."+dtype, "3")
		testutil.Must(t, os.RemoveAll("as."+dtype))
	}
	for _, dtype := range []string{"float32", "float16"} {
		export("float32.run", "mean."+dtype, "--average", "3", "--dtype", dtype)
		python("same_mean", dtype, "mean."+dtype, "float32.1", "2", "3")
	}
}

// tuneImported imports a model into a run of three steps, of which the first leaves the weights alone.
func tuneImported(t *testing.T, model string, tied bool) {
	const embeddings, head = "wte.weight", "lm_head.weight"
	rename := func(name string) string { return strings.TrimPrefix(name, "transformer.") }
	var shapes map[string][]int
	text, err := os.ReadFile("shapes.json")
	testutil.Must(t, err)
	testutil.Must(t, json.Unmarshal(text, &shapes))
	weights, tensors := make(map[string][]float32), make(checkpoint.Tensors)
	for name, shape := range shapes {
		size := 1
		for _, n := range shape {
			size *= n
		}
		weights[rename(name)] = make([]float32, size)
		tensors[rename(name)] = checkpoint.TensorOf(weights[rename(name)], shape...).Frozen()
	}
	if tied {
		tensors[head] = tensors[embeddings]
	}
	var report checkpoint.Report
	testutil.Must(t, checkpoint.Import(t.Context(), nil, model, tensors, checkpoint.Rename(rename), checkpoint.Convert(), checkpoint.ReportTo(&report)))
	t.Logf("%s: %d tensors, %d converted, tied %q, unused %q", model, len(tensors), len(report.Converted), report.Tied, report.Unused)
	testutil.Equal(t, fmt.Sprint(report.Missing, report.Tied), "[] ["+head+"]")

	run, err := cairn.Open(t.Context(), model+".run", cairn.Options{SaveEvery: 1, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer run.Close()
	run.Track("model", tensors)
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json"} {
		content, err := os.ReadFile(filepath.Join("float32", name))
		testutil.Must(t, err)
		run.Attach(name, content)
	}
	data, err := loader.New(loader.FromSlice([]float32{1, 1.01, 0.97}), loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	for batch, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		for _, w := range weights {
			for i := range w {
				w[i] *= batch.Data[0]
			}
		}
	}
}
