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

// Repairs are what people have told the launches to come. A rollback is not among
// them: it is an attempt's record.
type Repairs struct {
	Skips  []Skip  `json:"skips,omitempty"`
	Bans   []Ban   `json:"bans,omitempty"`
	Accept *Accept `json:"accept,omitempty"`
	// CursorsFrom is the first attempt whose cursors count.
	CursorsFrom int `json:"cursors_from"`
	// CursorsAfter is the step of the oldest checkpoint that those cursors can build
	// on. In an older one the output may be shared among the ranks in another way.
	CursorsAfter int64 `json:"cursors_after,omitempty"`
	// Ahead is what the cursors that no longer count had done, if that is to be kept.
	Ahead *Ahead `json:"ahead,omitempty"`
}

// Ahead is the work that ranks had done beyond a checkpoint, when a launch with another
// world or batch size took over. Its fields take the place of that checkpoint's.
type Ahead struct {
	Base catalog.ID `json:"base"`
	// Attempt is that launch.
	Attempt  int    `json:"attempt"`
	Finished Done   `json:"finished"`
	Output   Output `json:"output"`
}

// Counts reports whether a launch could go on from an attempt's cursor at a step, rather
// than from a checkpoint.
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

// ReadRepairs returns the zero Repairs if none was ever given.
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
// steps, every launch may apply it, and no other batch is ever left out for it.
type Skip struct {
	// After is the last attempt before the order.
	After int `json:"after"`
	// Asked is what the order was given as, such as "steps 101-120".
	Asked     string             `json:"asked"`
	Positions iterstate.Range    `json:"positions"`
	Pipeline  iterstate.Pipeline `json:"pipeline"`
	// World and Uneven are those of the loader that had the positions. With uneven
	// ends, they hold other samples in another world.
	World  int  `json:"world"`
	Uneven bool `json:"uneven,omitempty"`
}

// A Ban leaves a sample out of every epoch.
type Ban struct {
	// After is the last attempt before the order.
	After int `json:"after"`
	iterstate.Sample
	// Data describes the data set that it is in. The ban follows that under any name.
	Data string `json:"data"`
}

// An Accept lets a run go on from one checkpoint with other data.
type Accept struct {
	After int `json:"after"`
	// Step is that of the checkpoint: the newest, until a launch has taken the order,
	// and then the one that this went on from.
	Step      int64 `json:"step"`
	FromStart bool  `json:"from_start"`
	// NewSplit lets samples change sides between training and validation.
	NewSplit bool `json:"new_split,omitempty"`
	// Pipeline is nil until a launch has taken the order, and then that launch's.
	// No other is accepted.
	Pipeline iterstate.Pipeline `json:"pipeline,omitempty"`
	// Files are likewise that launch's data files.
	Files []iterstate.File `json:"files,omitempty"`
}
