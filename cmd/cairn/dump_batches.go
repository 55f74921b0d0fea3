package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/cli/inspect"
)

// A batchFilter chooses the batches to show.
type batchFilter struct {
	step    int64
	current bool
	samples sampleList
}

func (f batchFilter) passes(b inspect.Batch) bool {
	return (f.step == inspect.AnyStep || b.Step == f.step) &&
		(!f.current || b.Status == inspect.Current) &&
		(len(f.samples) == 0 || slices.ContainsFunc(f.samples, b.Holds))
}

// dumpBatches prints as it reads, since a journal can hold a million batches.
func dumpBatches(out *output, dir string, rank int, filter batchFilter) error {
	run, err := inspect.OpenRun(out.cmd.Context(), dir)
	if err != nil {
		return err
	}
	journals, err := run.Journals(out.cmd.Context(), rank)
	if err != nil {
		return err
	}
	if filter.step != inspect.AnyStep && !journals.ByStep {
		return errors.New("the steps of this run take several batches, and its journal does not say which: leave out --step")
	}

	w := bufio.NewWriter(out.cmd.OutOrStdout())
	var printer batchPrinter = &batchTable{w: w, notes: out.cmd.ErrOrStderr(), ranks: len(journals.Ranks) > 1}
	if out.json {
		printer = &batchArray{w: w}
	}
	printer.begin(journals)
	var shown bool
	for b, err := range journals.Batches() {
		if err != nil {
			return errors.Join(w.Flush(), err)
		}
		if filter.passes(b) {
			printer.print(b)
			shown = true
		}
	}
	if !shown {
		journals.Notes = append(journals.Notes, "the journal has no such batch")
	}
	return printer.end(journals.Notes)
}

// A batchPrinter reports the errors of all its writes from end.
type batchPrinter interface {
	begin(*inspect.Journals)
	print(inspect.Batch)
	end(notes []string) error
}

type batchTable struct {
	w     *bufio.Writer
	notes io.Writer
	ranks bool // whether there is a RANK column
}

func (t *batchTable) row(rank, attempt, number, position, fate, ids string) {
	if t.ranks {
		fmt.Fprintf(t.w, "%-5s ", rank)
	}
	fmt.Fprintf(t.w, "%-8s %-10s %-12s %-10s %s\n", attempt, number, position, fate, ids)
}

func (t *batchTable) begin(j *inspect.Journals) {
	number := "BATCH"
	if j.ByStep {
		number = "STEP"
	}
	t.row("RANK", "ATTEMPT", number, "POSITION", "STATUS", "IDS")
}

func (t *batchTable) print(b inspect.Batch) {
	var ids []string
	for _, members := range b.Samples() {
		ids = append(ids, inspect.Escape(joinSamples(members, "+"), ""))
	}
	status := string(b.Status)
	if b.Status == inspect.Current {
		status = "current"
	}
	t.row(fmt.Sprint(b.Rank), fmt.Sprint(b.Attempt), fmt.Sprint(b.Number), fmt.Sprint(b.Start), status, strings.Join(ids, " "))
}

func (t *batchTable) end(notes []string) error {
	err := t.w.Flush()
	for _, note := range notes {
		fmt.Fprintln(t.notes, "cairn:", inspect.Escape(note, ""))
	}
	return err
}

type batchArray struct {
	w         *bufio.Writer
	separator string
}

func (a *batchArray) begin(*inspect.Journals) { fmt.Fprint(a.w, `{"batches": [`) }

func (a *batchArray) print(b inspect.Batch) {
	data, _ := json.Marshal(b) // It holds only numbers and strings.
	fmt.Fprint(a.w, a.separator, "\n  ")
	_ = writeJSON(a.w, bytes.NewReader(data))
	a.separator = ","
}

func (a *batchArray) end(notes []string) error {
	data, _ := json.Marshal(append([]string{}, notes...))
	return copyJSON(a.w, strings.NewReader(fmt.Sprintf("\n], \"notes\": %s}\n", data)))
}
