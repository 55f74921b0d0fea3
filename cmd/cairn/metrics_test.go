package main

import (
	"math"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/metrics/history"
)

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	for name, want := range map[string]string{
		"top-1": "top-1", "=1+1": "'=1+1", "-log p": "'-log p", " @x": "' @x", "a;+b": "a;'+b", "a,\"b\"": `"a,""b"""`, "a\n=b": "\"a\n'=b\"",
	} {
		var text strings.Builder
		e := (&metricsJob{format: "csv"}).encoder(&text)
		testutil.Must(t, e.entry(history.Entry{Step: 1, Name: name, Value: math.Inf(1)}))
		testutil.Must(t, e.Flush())
		testutil.Equal(t, text.String(), "step,name,value\n1,"+want+",inf\n")
	}
}

func TestWatchFitsItsTerminal(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"runs/a", "runs/a-sweep-with-a-long-name/学习率-1e-3"} {
		wantOutput(t, "", "tuner", "--dir", dir)
	}
	draw := func(path string, width, height int) string {
		fleet := &inspect.Fleet{Paths: []string{path}}
		text := ansi.Strip(screen(watchText(t.Context(), fleet, fleet.Look(t.Context())), width, height))
		testutil.Equal(t, strings.Count(text, "\n") < height, true)
		for line := range strings.Lines(text) {
			testutil.Equal(t, ansi.StringWidth(line) <= width, true)
		}
		return text
	}
	testutil.WantText(t, draw("runs", 80, 24), "…-name/学习率-1e-3", "▆▁▃█   1.75")
	testutil.WantText(t, draw("runs/a", 80, 24), "finished", "loss  ▆▁▃█  1.75")
	testutil.WantText(t, draw("runs/a", 20, 5), "more lines")
}
