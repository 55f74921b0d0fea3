//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// TestIntegrationRecipe follows docs/recipes/gpt.md, with fewer steps.
func TestIntegrationRecipe(t *testing.T) {
	t.Chdir("../..") // The samples lie beside the root module.
	dir := t.TempDir()
	output := func(folder, name string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Stderr = folder, os.Stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
		return string(out)
	}
	gpt, cairn, model := filepath.Join(dir, "gpt"), filepath.Join(dir, "cairn"), filepath.Join(dir, "model")
	output("examples/gpt", "go", "build", "-o", gpt, ".")
	output(".", "go", "build", "-o", cairn, "./cmd/cairn")
	prose := testutil.Sample(t, "text/tinyshakespeare.txt")
	data := []string{"-prose", prose, "-questions", testutil.Sample(t, "jsonl/gsm8k_prompts.jsonl")}

	// The drill covers an evaluation and the change of the mixture.
	drill := []string{"drill", "--steps", "12", "--", gpt, "-eval-every", "5", "-remix-at", "4000"}
	testutil.WantText(t, output(dir, cairn, append(drill, data...)...), "exact")

	output(dir, gpt, append(data, "-steps", "100")...)
	output(dir, cairn, "export", "runs/gpt", "--best", "--item", "gomlx", "--out", model)
	var loss float64
	_, err := fmt.Sscanf(output(".", "python3", "examples/gpt/score.py", model, prose), "loss %g", &loss)
	testutil.Must(t, err)
	// The frequencies of the tokens alone give 5.7.
	if loss > 5.2 {
		t.Errorf("in Python the export has a loss of %g, want less than 5.2", loss)
	}
}
