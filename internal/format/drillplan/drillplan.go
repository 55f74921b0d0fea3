// Package drillplan is the trainer's side of `cairn drill`: the plan that the command passes
// in the environment, and the trace that the run writes in return.
package drillplan

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/storage"
)

// Variable is the name in the environment of a [Plan], as JSON.
const Variable = "CAIRN_DRILL_PLAN"

// A Plan is what one attempt of a drill is to do.
type Plan struct {
	// Runs is the scratch folder for whatever runs the program opens, and Traces the
	// folder for this attempt's traces.
	Runs   string `json:"runs"`
	Traces string `json:"traces"`
	// The run saves after the step SaveAt, and after HoldAt waits to be killed.
	SaveAt int64 `json:"save_at"`
	HoldAt int64 `json:"hold_at"`
}

// FromEnvironment returns nil outside a drill.
func FromEnvironment() (*Plan, error) {
	text := os.Getenv(Variable)
	if text == "" {
		return nil, nil
	}
	var p Plan
	if err := json.Unmarshal([]byte(text), &p); err != nil || p.Runs == "" {
		return nil, fmt.Errorf("%s is %q, but only cairn drill may set it", Variable, text)
	}
	return &p, nil
}

// Environment returns the entry that passes the plan on.
func (p Plan) Environment() string {
	text, _ := json.Marshal(p) // It has only strings and numbers.
	return Variable + "=" + string(text)
}

// RunDir returns the folder that stands in for a run's own.
func (p Plan) RunDir(dir string) string {
	return filepath.Join(p.Runs, fmt.Sprintf("%016x", xxh3.HashString(dir)))
}

// CheckWrite refuses, within a drill, a place outside its scratch folder.
func CheckWrite(place string) error {
	p, err := FromEnvironment()
	if p != nil && !strings.HasPrefix(place, p.Runs+string(filepath.Separator)) {
		err = fmt.Errorf("a drill does not write to %s: it can stand in only for what cairn.Open opens", place)
	}
	return err
}

// A Line of a trace describes a rank's state after a step, or before its first step.
type Line struct {
	Step  int64 `json:"step"`
	World int   `json:"world"`
	// State holds a digest of each tracked item or tensor, and Logged the values of the
	// step, as text that differs whenever the values do.
	State  map[string]uint64 `json:"state,omitempty"`
	Logged map[string]string `json:"logged,omitempty"`
	// Batch and Output are digests of what the step took, and of all that was written.
	Batch  uint64 `json:"batch,omitempty"`
	Output uint64 `json:"output,omitempty"`
	// Collated is the digest of the step's last batch as it was collated, or zero if that is not known.
	Collated uint64 `json:"collated,omitempty"`
}

func (p Plan) tracePath(rank int) string {
	return filepath.Join(p.Traces, fmt.Sprintf("rank-%d.json", rank))
}

// WriteTrace stores the trace of a rank that will make no further step.
func (p Plan) WriteTrace(rank int, lines []Line) error {
	return storage.WriteFile(p.tracePath(rank), func(w io.Writer) error { return json.NewEncoder(w).Encode(lines) })
}

// ReadTrace fails with [fs.ErrNotExist] until the rank has stored its trace.
func (p Plan) ReadTrace(rank int) (lines []Line, err error) {
	data, err := os.ReadFile(p.tracePath(rank))
	if err == nil {
		err = json.Unmarshal(data, &lines)
	}
	return lines, err
}
