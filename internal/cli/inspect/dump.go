package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// AnyStep stands for a step that was not chosen. [Dump] then takes the newest.
const AnyStep = -1

// AnyRank stands for a rank that was not chosen.
const AnyRank = -1

// maxValueSize is the length up to which a JSON value is held in memory.
const maxValueSize = 1 << 20

// Contents is what a run, a checkpoint or a safetensors file holds.
type Contents struct {
	Checkpoint *Summary      `json:"checkpoint,omitempty"`
	Items      []Item        `json:"items"`
	Iterator   *Iterator     `json:"iterator,omitempty"`
	Cursor     *journal.Mark `json:"cursor,omitempty"` // of the chosen rank, or rank 0
	Notes      []string      `json:"notes,omitempty"`
}

// An Item is a part of the saved state.
type Item struct {
	Name    string       `json:"name"`
	Kind    catalog.Kind `json:"kind"`
	Rank    *int         `json:"rank,omitempty"` // nil unless each rank has its own item
	Bytes   int64        `json:"bytes"`
	Tensors []Tensor     `json:"tensors,omitempty"`
	// Value is set for JSON of up to 1 MiB. [CopyValue] reads any other.
	Value json.RawMessage `json:"value,omitempty"`
}

// A Tensor is described without its data.
type Tensor struct {
	Name   string  `json:"name"`
	DType  string  `json:"dtype"`
	Shape  []int64 `json:"shape"`
	Bytes  int64   `json:"bytes"`
	Pieces int     `json:"shards"`
	// Stats is nil unless it was asked for, and the elements can be compared.
	Stats *Stats `json:"stats,omitempty"`

	extents []extent
}

func (it *Item) add(t Tensor) {
	it.Tensors = append(it.Tensors, t)
	it.Bytes += t.Bytes
}

// A Choice narrows what is read of a path.
type Choice struct {
	Step int64  // of a run's checkpoint, or AnyStep
	Item string // or empty for all
	Rank int    // whose own items are wanted, or AnyRank
}

// items returns the chosen items of a checkpoint.
func (ch Choice) items(c *catalog.Checkpoint) (chosen []catalog.Item, err error) {
	var labels []string
	for _, it := range c.Items {
		if (ch.Item == "" || it.Name == ch.Item) && (ch.Rank == AnyRank || it.Rank == nil || *it.Rank == ch.Rank) {
			chosen = append(chosen, it)
		}
		labels = append(labels, it.Label())
	}
	if ch.Rank >= max(c.World, 1) {
		return nil, fmt.Errorf("%s has no rank %d: its world size is %d", c.ID(), ch.Rank, c.World)
	}
	if len(chosen) == 0 && ch.Item != "" {
		return nil, fmt.Errorf("%s has no item %q: choose among %q", c.ID(), ch.Item, labels)
	}
	return chosen, nil
}

// A Request says what to dump.
type Request struct {
	Choice
	// Stats reads and checks the tensors' data, and sets [Tensor.Stats].
	Stats    bool
	Progress Progress
}

// Dump describes the run, checkpoint or model at path. A model is a safetensors file, the
// index of several, or a folder with either.
func Dump(ctx context.Context, path string, req Request) (*Contents, error) {
	if files := findModel(ctx, path); len(files.names) > 0 {
		return dumpModels(ctx, files, req)
	}
	return despitePruning(func() (*Contents, error) {
		c, run, err := locate(ctx, path, req.Step)
		contents := &Contents{Items: []Item{}}
		if c != nil {
			contents, err = dumpCheckpoint(ctx, c, req)
		}
		if err != nil || run == nil || req.Item != "" {
			return contents, err
		}
		if contents.Cursor, err = run.cursor(max(req.Rank, 0)); err != nil {
			contents.Notes = append(contents.Notes, err.Error())
		}
		return contents, nil
	})
}

// cursor returns nil for a rank that has done no step in the run's folder.
func (r *Run) cursor(rank int) (*journal.Mark, error) {
	if r.local == nil {
		return nil, ErrRemoteJournal
	}
	cursors, faults := readCursors(r.path)
	if mark := cursors[rank]; mark.Step > 0 {
		return &mark, nil
	}
	return nil, faults[rank]
}

// CopyValue calls read with the checked bytes of one item that is not tensors,
// however many they are.
func CopyValue(ctx context.Context, path string, ch Choice, read func(catalog.Kind, io.Reader) error) error {
	if files := findModel(ctx, path); len(files.names) > 0 {
		return fmt.Errorf("%s is not a run or a checkpoint, so it has no values", files.describe(files.names[0]))
	}
	// Once a file is open, pruning does not take it away.
	_, err := despitePruning(func() (none struct{}, err error) {
		c, _, err := locate(ctx, path, ch.Step)
		if err != nil {
			return none, err
		}
		if c == nil {
			return none, fmt.Errorf("%s has no checkpoints yet", path)
		}
		items, err := ch.items(c)
		switch {
		case err != nil:
			return none, err
		case len(items) > 1:
			return none, fmt.Errorf("each of %d ranks has its own %q: choose a rank", len(items), ch.Item)
		case items[0].Kind == catalog.Tensors:
			return none, fmt.Errorf("%q holds tensors, not a value: export them instead", ch.Item)
		}
		return none, c.Stream(ctx, items[0].File, func(r io.Reader) error { return read(items[0].Kind, r) })
	})
	return err
}

// locate opens the checkpoint in the folder at path. If path is a run, it returns
// the run as well, and no checkpoint if the run has none yet.
func locate(ctx context.Context, path string, step int64) (*catalog.Checkpoint, *Run, error) {
	folder, err := openBackend(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	c, err := catalog.OpenFolder(ctx, folder)
	if err == nil && step != AnyStep {
		return nil, nil, fmt.Errorf("%s is not a run, so it has no steps to choose from", path)
	}
	if !errors.Is(err, catalog.ErrGone) { // It has a manifest.
		return c, nil, err
	}
	run, err := OpenRun(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	c, err = run.Checkpoint(ctx, step)
	return c, run, err
}

func dumpCheckpoint(ctx context.Context, c *catalog.Checkpoint, req Request) (*Contents, error) {
	summary, err := summarize(ctx, c)
	if err != nil {
		return nil, err
	}
	entries, err := req.items(c)
	if err != nil {
		return nil, err
	}
	contents := &Contents{Checkpoint: &summary, Items: []Item{}}
	for _, entry := range entries {
		switch entry.Name {
		case rundir.MetricsItem, rundir.HistoryItem, rundir.DigestItem, rundir.UnchangedItem:
		case rundir.DataItem:
			contents.Iterator, err = readIterator(ctx, c, entry.File)
		default:
			var item Item
			item, err = describe(ctx, c, entry)
			contents.Items = append(contents.Items, item)
		}
		if err != nil {
			return nil, err
		}
	}
	if req.Stats {
		err = measure(ctx, contents.Items, c.Stream, req.Progress)
	}
	return contents, err
}

func readIterator(ctx context.Context, c *catalog.Checkpoint, file string) (*Iterator, error) {
	data, err := c.ReadAll(ctx, file)
	if err != nil {
		return nil, err
	}
	var state iterstate.State
	err = state.UnmarshalBinary(data)
	return explain(state), err
}

func describe(ctx context.Context, c *catalog.Checkpoint, entry catalog.Item) (item Item, err error) {
	item = Item{Name: entry.Name, Kind: entry.Kind, Rank: entry.Rank, Bytes: c.FileSize(entry.File)}
	for t := range entry.Tensors.All() {
		tensor := Tensor{Name: t.Name, DType: t.DType, Shape: t.Shape, Pieces: len(t.Pieces)}
		for _, p := range t.Pieces {
			size, _ := safetensors.Size(t.DType, p.Shape) // checked with the manifest
			tensor.Bytes, tensor.extents = tensor.Bytes+size, append(tensor.extents, extent{p.File, p.Start, size})
		}
		item.add(tensor)
	}
	if entry.Kind == catalog.JSON && item.Bytes <= maxValueSize {
		item.Value, err = c.ReadAll(ctx, entry.File)
	}
	return item, err
}
