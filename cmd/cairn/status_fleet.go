package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/metrics/history"
)

const (
	// defaultColumns is how many metrics a table of runs has without --name.
	defaultColumns = 2
	watchInterval  = 2 * time.Second
	// These are widths at a terminal: of a name, of a curve in the table of runs, and of one in that of a run's metrics.
	nameWidth, shortCurve, longCurve = 18, 6, 30
)

type fleetStatus struct {
	Runs []inspect.Member `json:"runs"`
}

// isOneRun reports whether the user has named a run, rather than several or a folder that now has one.
func isOneRun(fleet *inspect.Fleet, members []inspect.Member) bool {
	return len(fleet.Paths) == 1 && members[0].Path == storeurl.Conceal(fleet.Paths[0])
}

// metricNames returns those that a query selects.
func metricNames(q history.Query, members []inspect.Member) []string {
	all := make(map[string]inspect.Value)
	for _, m := range members {
		if m.Status != nil {
			maps.Copy(all, m.Metrics)
		}
	}
	return slices.DeleteFunc(series.Names(all), func(name string) bool { return !q.Selects(name) })
}

// fleetFault tells of the runs that cannot be read, or else of a --name that none has.
func fleetFault(fleet *inspect.Fleet, members []inspect.Member) error {
	return cmp.Or(inspect.Errors(members), knownNames(fleet.Query, metricNames(history.Query{}, members)))
}

// A fleetTable has a row for each run.
type fleetTable struct {
	members []inspect.Member
	query   history.Query
	// curves, if set, gives those of a run. The table is then made for a terminal.
	curves func(inspect.Member) map[string]*series.Curve
}

func (f fleetTable) print(t *table) {
	names := metricNames(f.query, f.members)
	if len(f.query.Names) == 0 {
		names = names[:min(len(names), defaultColumns)]
	}
	t.row(append([]string{"RUN", "STATE", "STEP", "STEPS/S", "AT RISK"}, names...)...)
	for _, m := range f.members {
		if f.curves != nil {
			m.Path = shortName(m.Path)
		}
		if m.Status == nil {
			t.row(append([]string{m.Path, "unreadable"}, slices.Repeat([]string{"-"}, 3+len(names))...)...)
			continue
		}
		cells := progressCells(m)
		for i, name := range names {
			cell := "-"
			if v, logged := m.Metrics[name]; logged {
				cell = fmt.Sprintf("%.4g", float64(v.Value))
			}
			if f.curves != nil && i == 0 {
				cell = fmt.Sprintf("%-*s %s", shortCurve, f.curves(m)[name].Sparkline(shortCurve), cell)
			}
			cells = append(cells, cell)
		}
		t.row(cells...)
	}
}

func progressCells(m inspect.Member) []string {
	state, rate, risk := m.Label(), "-", "-"
	if m.Stalled > 0 {
		state = "stalled"
	}
	if r := m.CurrentRate(); r >= 100 {
		rate = fmt.Sprintf("%.0f", r)
	} else if r > 0 {
		rate = fmt.Sprintf("%.3g", r)
	}
	if m.AtRisk.Steps > 0 {
		risk = m.AtRisk.Time.String()
	}
	return []string{m.Path, state, fmt.Sprint(m.Step), rate, risk}
}

// shortName keeps the end, in which the runs of a sweep differ.
func shortName(name string) string {
	name = inspect.Escape(name, "")
	if excess := ansi.StringWidth(name) - nameWidth; excess > 0 {
		return ansi.TruncateLeft(name, excess+1, "…")
	}
	return name
}

// watch redraws a terminal until the process ends. It changes none of the terminal's modes, so there is nothing to restore.
func watch(ctx context.Context, terminal *os.File, fleet *inspect.Fleet) error {
	members := fleet.Look(ctx)
	if err := namedErrors(fleet, members); err != nil {
		return err
	}
	for begin := ansi.EraseEntireScreen; ; begin = "" {
		text := watchText(ctx, fleet, members)
		width, height, err := term.GetSize(int(terminal.Fd()))
		if err != nil {
			return err
		}
		if _, err := terminal.WriteString(begin + screen(text, cmp.Or(width, 80), cmp.Or(height, 24))); err != nil {
			return err
		}
		time.Sleep(watchInterval)
		members = fleet.Look(ctx)
	}
}

// namedErrors fails for a path that the user has given, which may be mistyped. A run within a folder is only shown as unreadable.
func namedErrors(fleet *inspect.Fleet, members []inspect.Member) error {
	return inspect.Errors(slices.DeleteFunc(slices.Clone(members), func(m inspect.Member) bool {
		return !slices.ContainsFunc(fleet.Paths, func(path string) bool { return storeurl.Conceal(path) == m.Path })
	}))
}

func watchText(ctx context.Context, fleet *inspect.Fleet, members []inspect.Member) string {
	var text bytes.Buffer
	t, faults := newTable(&text), fleetFault(fleet, members)
	curves := func(m inspect.Member) map[string]*series.Curve {
		curves, err := m.Run.Curves(ctx)
		faults = errors.Join(faults, err)
		return curves
	}
	t.row(time.Now().Format(time.TimeOnly) + "  " + storeurl.Conceal(strings.Join(fleet.Paths, " ")))
	t.row()
	if m := members[0]; isOneRun(fleet, members) && m.Status != nil {
		printWatchedRun(t, m, metricNames(fleet.Query, members), curves(m))
	} else {
		fleetTable{members, fleet.Query, curves}.print(t)
	}
	_ = t.w.Flush() // A buffer does not fail.
	if faults != nil {
		text.WriteString("\n" + printable(faults.Error()))
	}
	return text.String()
}

func printWatchedRun(t *table, m inspect.Member, names []string, curves map[string]*series.Curve) {
	for _, fact := range m.Facts() {
		if fact.Name != "metric" {
			t.row(fact.Name, fact.Text)
		}
	}
	t.row()
	for _, name := range names {
		t.row(shortName(name), curves[name].Sparkline(longCurve), m.Metrics[name].Text(m.Step))
	}
}

// screen returns what replaces the contents of a terminal with as much of a text as fits.
func screen(text string, width, height int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	if room := max(height-1, 1); len(lines) > room { // The cursor has the last line.
		lines = append(lines[:room-1], fmt.Sprintf("and %d more lines", len(lines)-room+1))
	}
	for i, line := range lines {
		lines[i] = ansi.EraseEntireLine + ansi.Truncate(line, width, "…") + "\n"
	}
	return ansi.CursorHomePosition + strings.Join(lines, "") + ansi.EraseScreenBelow
}
