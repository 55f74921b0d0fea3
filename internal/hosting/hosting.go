// Package hosting lets a run take charge of a loader, by a way that is no part of
// the loader's API.
package hosting

import (
	"context"

	"github.com/cairn/cairn/internal/finished"
	"github.com/cairn/cairn/iterstate"
)

// A Job is what drives a loader.
type Job struct {
	Rank, World int
	// UnevenEnds turns on the loader's option of that name.
	UnevenEnds bool
	Recorder   iterstate.Recorder
	// Evaluation asks for every sample once. The loader goes back to its start,
	// and allows uneven ends.
	Evaluation bool
}

// A Witness is what a loader made of one batch. A later launch makes that batch again,
// and so sees a change in the user's functions, which no fingerprint can.
type Witness struct {
	// Before is the rank's state before the batch, and Size the global batch size.
	Before iterstate.State `json:"before"`
	Size   int             `json:"size"`
	// These have an element for each sample.
	Positions []int64  `json:"positions"`
	IDs       []int64  `json:"ids"`
	Contents  []uint64 `json:"contents"`
	// Collated is the digest of what the user's function made of them, or zero.
	Collated uint64 `json:"collated"`
}

// An Acceptance says how a loader is to go on with changed data.
type Acceptance struct {
	// FromStart takes the data from its first sample.
	FromStart bool
	// NewSplit lets samples change sides between training and validation.
	NewSplit bool
	// Reordered is set if a function of the pipeline now gives other samples.
	Reordered bool
}

// Controls are the calls that only a run makes of a loader.
type Controls struct {
	// Attach gives a loader at its start the rank, world and recorder of a job. It
	// fails if the loader's options say otherwise.
	Attach func(Job) error
	// Ready reports whether the next batch, or its failure, has been prefetched.
	Ready func() bool
	// Omit leaves samples out of their batches. No other sample moves.
	Omit func(finished.Set)
	// Accept is the loader's method of that name, with choices.
	Accept func(Acceptance, ...iterstate.State) error
	// Files returns the identity of the data files. Until ctx ends it waits for their hashes,
	// for a few seconds in all. Hashed reports whether they have been made.
	Files  func(context.Context) []iterstate.File
	Hashed func() bool
	// Unchanged fails if a data file has been written since it was opened.
	Unchanged func(context.Context) error
	// CheckData is the check of a state's data and pipeline that Restore makes.
	CheckData func(context.Context, iterstate.State) error
	// Deterministic is false if the user has said that the pipeline is not.
	Deterministic func() bool
	// Witness returns that of the last batch with any samples. It is empty if there was
	// none, and nil if the pipeline has no function that could change.
	Witness func() *Witness
	// Remake loads the batch of a witness again, without moving the loader.
	Remake func(context.Context, Witness) (*Witness, error)
}

// A Socket is what a loader embeds to be a [Guest]. It has nothing exported, so it
// adds nothing to the loader's API.
type Socket struct{ controls Controls }

// NewSocket returns a socket that hands out the controls.
func NewSocket(c Controls) Socket { return Socket{c} }

func (s *Socket) socket() *Socket { return s }

// A Guest is a loader of any type of data.
type Guest interface{ socket() *Socket }

// Of returns the controls of a loader.
func Of(g Guest) *Controls { return &g.socket().controls }
