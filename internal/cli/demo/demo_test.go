package demo

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestFailsIfTheWeightsDiffer(t *testing.T) {
	script := fmt.Sprintf("%s/trainer.sh", t.TempDir())
	testutil.Must(t, os.WriteFile(script, []byte(`printf 'from step 0\nloss\nweights sha256:%s\n' $$`), 0o666))
	err := Run(t.Context(), Config{Trainer: []string{"sh", script}, Steps: 1}, io.Discard)
	testutil.WantError(t, err, "the weights differ")
}
