package rundir

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// RepairsName is the name of a run's Repairs within its store.
const RepairsName = "orders.json"

// Repairs are the skips and the accept that later attempts must apply. A rollback is
// not among them: it is stored as an attempt's record.
type Repairs struct {
	Skips          []Skip          `json:"skips,omitempty"`
	SkippedSamples []SkippedSample `json:"bans,omitempty"`
	Accept         *Accept         `json:"accept,omitempty"`
	// CursorsFrom is the first attempt whose cursors count.
	CursorsFrom int `json:"cursors_from"`
	// CursorsAfter is the step of the oldest checkpoint that those cursors can build
	// on. In an older checkpoint the output may be shared among the ranks in another way.
	CursorsAfter int64 `json:"cursors_after,omitempty"`
	// Ahead is what the cursors that no longer count had done, if that is to be kept.
	Ahead *Ahead `json:"ahead,omitempty"`
}

// Ahead is the work that ranks had done beyond a checkpoint, when an attempt with another
// world size or batch size took over. Its fields take the place of that checkpoint's.
type Ahead struct {
	Base catalog.ID `json:"base"`
	// Attempt is the attempt that took over.
	Attempt  int    `json:"attempt"`
	Finished Done   `json:"finished"`
	Output   Output `json:"output"`
}

// Counts reports whether the next attempt could resume from a cursor, rather
// than from the checkpoint base.
func (o Repairs) Counts(cursor, base iterstate.StepID) bool {
	return cursor.Step > base.Step && cursor.Attempt >= max(o.CursorsFrom, base.Attempt) && base.Step >= o.CursorsAfter
}

// AheadOf returns nil unless work is kept beyond that checkpoint.
func (o Repairs) AheadOf(id iterstate.StepID) *Ahead {
	if o.Ahead == nil || o.Ahead.Base != catalog.ID(id) {
		return nil
	}
	return o.Ahead
}

// KeepAhead records the work that an attempt keeps beyond a checkpoint.
func KeepAhead(base iterstate.StepID, attempt int, done Done, output Output) *Ahead {
	return &Ahead{Base: catalog.ID(base), Attempt: attempt, Finished: done, Output: output}
}

// ReadRepairs returns the zero Repairs if the run was never repaired.
func ReadRepairs(ctx context.Context, b storage.Backend) (Repairs, error) {
	o, err := Read[Repairs](ctx, b, RepairsName)
	if errors.Is(err, checkedjson.ErrDamaged) {
		err = fmt.Errorf("%w; remove it, and repeat any skip or accept that is still needed", err)
	}
	if o == nil {
		return Repairs{}, err
	}
	return *o, nil
}

// A Skip leaves out positions of one pipeline. Since it names positions and not
// steps, every attempt may apply it, and no other batch is ever left out for it.
type Skip struct {
	// After is the last attempt before the skip was stored.
	After int `json:"after"`
	// Asked is how the user named the skip, such as "steps 101-120".
	Asked     string             `json:"asked"`
	Positions iterstate.Range    `json:"positions"`
	Pipeline  iterstate.Pipeline `json:"pipeline"`
	// World and Uneven are those of the loader that had the positions. With uneven
	// ends, the positions hold other samples at another world size.
	World  int  `json:"world"`
	Uneven bool `json:"uneven,omitempty"`
}

// A SkippedSample is left out of every epoch.
type SkippedSample struct {
	// After is the last attempt before the skip was stored.
	After int `json:"after"`
	iterstate.Sample
	// Data describes the data set that holds the sample. The skip follows that data set
	// even if its part of a mix is renamed.
	Data string `json:"data"`
}

// An Accept lets a run resume from one checkpoint with other data.
type Accept struct {
	After int `json:"after"`
	// Step names the checkpoint: at first the newest, and once an attempt has used the
	// accept, the checkpoint from which that attempt resumed.
	Step      int64 `json:"step"`
	FromStart bool  `json:"from_start"`
	// NewSplit lets samples change sides between training and validation.
	NewSplit bool `json:"new_split,omitempty"`
	// Pipeline is nil until an attempt has used the accept, and then that attempt's
	// pipeline. No other pipeline is accepted.
	Pipeline iterstate.Pipeline `json:"pipeline,omitempty"`
	// Files are likewise that attempt's data files.
	Files []iterstate.File `json:"files,omitempty"`
}
