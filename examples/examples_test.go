package examples_test

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// The GoMLX example is a module of its own, with its own test.
func TestEachExampleEndsTheSameAfterKills(t *testing.T) {
	bin := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", bin, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, says := range map[string]string{"quickstart": "y = ", "ownloader": "a typical order", "gpu": "{6000 "} {
		t.Run(name, func(t *testing.T) {
			command := func(dir string) *exec.Cmd {
				return exec.CommandContext(t.Context(), filepath.Join(bin, name), "-dir", dir, "-steps", "6000")
			}
			want, err := command(t.TempDir()).Output()
			testutil.Must(t, err)
			testutil.WantText(t, string(want), says)

			dir := t.TempDir()
			for range 2 {
				killAfterASave(t, command(dir))
			}
			got, err := command(dir).Output()
			testutil.Must(t, err)
			testutil.Equal(t, string(got), string(want))
		})
	}
}

func killAfterASave(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	log, err := cmd.StderrPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "INFO saved") {
			break
		}
	}
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}
