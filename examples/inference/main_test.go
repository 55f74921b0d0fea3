package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"infer": func(args []string) error { return infer(context.Background(), args[0], args[1]) }})
}

func TestEachOf200000RowsIsWrittenOnceUnder50Kills(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and kills 50 jobs")
	}
	const rows, kills = 200_000, 50
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	dir, input := t.TempDir(), filepath.Join(t.TempDir(), "lines.txt")
	var text strings.Builder
	for id := range rows {
		text.WriteString(strings.Repeat("word ", 1+id%7) + "\n")
	}
	testutil.Must(t, os.WriteFile(input, []byte(text.String()), 0o666))

	start := func(world int) (ranks []*exec.Cmd) {
		for rank := range world {
			cmd := testutil.Child(t, "infer", dir, input)
			cmd.Env, cmd.Stderr = append(cmd.Env, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", world)), new(testutil.Buffer)
			testutil.Must(t, cmd.Start())
			ranks = append(ranks, cmd)
		}
		return ranks
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for kill := range kills {
		before, _ := journal.ReadCursor(rundir.JournalDir(dir, 0))
		ranks := start(1 + kill/4%3)
		// One kill in five comes while the ranks start.
		if kill%5 == 4 {
			time.Sleep(time.Duration(rng.IntN(40)) * time.Millisecond)
		} else {
			awaitStep(t, dir, before.Attempt+1, min(before.Step, int64(25*kill))+1+rng.Int64N(25), ranks[0])
		}
		for _, cmd := range ranks {
			_ = cmd.Process.Kill()
		}
		for _, cmd := range ranks {
			if _ = cmd.Wait(); cmd.ProcessState.Exited() {
				t.Fatalf("attempt %d has ended before it was killed:\n%s", kill, cmd.Stderr)
			}
		}
	}
	for _, cmd := range start(2) {
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v\n%s", err, cmd.Stderr)
		}
	}

	paths, err := filepath.Glob(filepath.Join(dir, "output", "scores.rank-*.jsonl"))
	testutil.Must(t, err)
	seen := make(map[int64]bool)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		testutil.Must(t, err)
		for line := range bytes.Lines(data) {
			var r result
			if err := json.Unmarshal(line, &r); err != nil || seen[r.ID] || r.Words != int(1+r.ID%7) {
				t.Fatalf("%s has %q, which is wrong or comes twice: %v", path, line, err)
			}
			seen[r.ID] = true
		}
	}
	testutil.Equal(t, []int{len(paths), len(seen)}, []int{3, rows})
}

// awaitStep waits until rank 0 has done a step in an attempt or a later one.
func awaitStep(t *testing.T, dir string, attempt int, step int64, cmd *exec.Cmd) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if mark, _ := journal.ReadCursor(rundir.JournalDir(dir, 0)); mark.Attempt >= attempt && mark.Step >= step {
			return
		}
	}
	t.Fatalf("the job has not come to step %d:\n%s", step, cmd.Stderr)
}
