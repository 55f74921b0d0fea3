package drill

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestATrainerOfTheFirstReleaseIsNotStarted(t *testing.T) {
	other, err := exec.LookPath("go")
	testutil.Must(t, err)
	testutil.Must(t, checkProgram(other))
	testutil.Must(t, checkProgram(os.Args[0]))

	program, err := os.ReadFile(other)
	testutil.Must(t, err)
	old := filepath.Join(t.TempDir(), "train")
	testutil.Must(t, os.WriteFile(old, append(program, releasedPackage...), 0o777))
	_, err = Run(t.Context(), Options{Command: []string{old}})
	testutil.WantError(t, err, "knows no drill")
}
