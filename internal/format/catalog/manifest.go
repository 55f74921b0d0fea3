package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// OwnPrefix starts the names of the items that cairn itself keeps in a run's
// checkpoints.
const OwnPrefix = "cairn."

// ErrGone is wrapped by errors about a checkpoint that has no manifest, as
// happens to a reader when a live job prunes.
var ErrGone = errors.New("the checkpoint no longer exists")

// A Manifest describes a checkpoint. Its presence commits it.
type Manifest struct {
	// Format is set only in a manifest that was read: package checkedjson writes it.
	Format int `json:"format,omitempty"`
	iterstate.StepID
	World   int       `json:"world"`
	Created time.Time `json:"created"`
	Score   *float64  `json:"score,omitempty"`
	// NaN names the tensors that have held NaN on purpose, each as "item/tensor".
	NaN   []string `json:"nan,omitempty"`
	Items []Item   `json:"items,omitempty"`
	Files []File   `json:"files,omitempty"`
}

// A Kind says how an item is stored.
type Kind string

// The kinds of item.
const (
	Tensors Kind = "tensors"
	JSON    Kind = "json"
	Binary  Kind = "binary"
	Stream  Kind = "stream"
)

// An Item is one named part of the saved state.
type Item struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Rank is set for an item of which each rank has its own.
	Rank    *int   `json:"rank,omitempty"`
	File    string `json:"file,omitempty"`
	Tensors Table  `json:"tensors,omitzero"`
}

// Label is the item's name, and its rank if it has one.
func (it Item) Label() string {
	if it.Rank == nil {
		return it.Name
	}
	return fmt.Sprintf("%s (rank %d)", it.Name, *it.Rank)
}

// A Tensor is a global shape and the pieces that hold its data. Its tags are those of format 1.
type Tensor struct {
	Name   string  `json:"name"`
	DType  string  `json:"dtype"`
	Shape  []int64 `json:"shape"`
	Pieces []Piece `json:"pieces"`
}

// A Piece is a box of a tensor, and where its data starts in a file's content.
type Piece struct {
	Box
	File  string `json:"file"`
	Start int64  `json:"start"`
	// Sum is a digest of a shard's data, by which a save recognises replicas of it.
	Sum Sum `json:"xxh3,omitempty"`
}

// ID names the manifest's checkpoint.
func (m *Manifest) ID() ID { return ID(m.StepID) }

// Size is the room that the checkpoint's data files take.
func (m *Manifest) Size() (n int64) {
	for _, f := range m.Files {
		n += f.Stored()
	}
	return n
}

// Item returns the item of that name.
func (m *Manifest) Item(name string) (Item, bool) {
	i := slices.IndexFunc(m.Items, func(it Item) bool { return it.Name == name })
	if i < 0 {
		return Item{}, false
	}
	return m.Items[i], true
}

// Commit publishes the manifest. Its files must already be durable.
func (m *Manifest) Commit(ctx context.Context, b storage.Backend) error {
	return b.Create(ctx, m.ID().Path(ManifestName), checkedjson.Stream(m.encode))
}

// encode writes what package json would, but without a copy of it all in memory, and with a
// line for each item, tensor and file.
func (m *Manifest) encode(e *checkedjson.Encoder) {
	head := *m
	head.Items, head.Files = nil, nil
	checkedjson.Fields(e, head)
	encodeList(e, "items", "\n  ", m.Items, func(e *checkedjson.Encoder, it Item) {
		table := it.Tensors
		it.Tensors = Table{}
		e.Text("{")
		checkedjson.Fields(e, it)
		if table.Len() > 0 {
			e.Text(`,"tensors":{"files":`)
			checkedjson.Value(e, table.Files)
			encodeList(e, "rows", "\n    ", table.Rows, checkedjson.Value)
			e.Text("}")
		}
		e.Text("}")
	})
	encodeList(e, "files", "\n  ", m.Files, checkedjson.Value)
}

// encodeList writes a further field of an object. newLine ends with the field's indentation.
func encodeList[T any](e *checkedjson.Encoder, key, newLine string, list []T, encode func(*checkedjson.Encoder, T)) {
	e.Text(fmt.Sprintf(",%s%q: [", newLine, key))
	for i, element := range list {
		if i > 0 {
			e.Text(",")
		}
		e.Text(newLine + "  ")
		encode(e, element)
	}
	e.Text("]")
}

// Recommit makes a visible commit durable by storing its manifest again. Its
// writer may have been killed just before the last sync.
func Recommit(ctx context.Context, b storage.Backend, id ID) error {
	f, err := b.Open(ctx, id.Path(ManifestName))
	if err != nil {
		return err
	}
	defer f.Close()
	return b.Put(ctx, id.Path(ManifestName), func(w io.Writer) error {
		_, err := io.CopyN(w, io.NewSectionReader(f, 0, f.Size()), f.Size())
		return err
	})
}

// A Checkpoint is a checked manifest and the store that holds its files.
type Checkpoint struct {
	Manifest
	backend storage.Backend
	dir     string // within the backend; empty for its top
	files   map[string]File
	// excerpt is set if pieces may be left out.
	excerpt bool
}

// Open reads and checks the manifest of a checkpoint in a store.
func Open(ctx context.Context, b storage.Backend, id ID) (*Checkpoint, error) {
	return openID(ctx, b, id, checkedjson.Read[Manifest])
}

// OpenValues is Open for a reader that needs no tensors. It leaves out their
// descriptions, which are most of a manifest.
func OpenValues(ctx context.Context, b storage.Backend, id ID) (*Checkpoint, error) {
	return openID(ctx, b, id, readWithoutTensors)
}

// A manifestReader decodes the manifest of that name.
type manifestReader func(ctx context.Context, b storage.Backend, name string) (Manifest, error)

func readWithoutTensors(ctx context.Context, b storage.Backend, name string) (Manifest, error) {
	m, err := checkedjson.Read[struct {
		Manifest
		Items []struct {
			Name, File string
			Kind       Kind
			Rank       *int
		} `json:"items"`
	}](ctx, b, name)
	for _, it := range m.Items {
		m.Manifest.Items = append(m.Manifest.Items, Item{Name: it.Name, Kind: it.Kind, Rank: it.Rank, File: it.File})
	}
	return m.Manifest, err
}

func openID(ctx context.Context, b storage.Backend, id ID, read manifestReader) (*Checkpoint, error) {
	c, err := open(ctx, b, id.Dir(), read)
	if err == nil && c.ID() != id {
		return nil, fmt.Errorf("%s/%s belongs to %s: the folder was renamed or copied", b, id.Path(ManifestName), c.ID())
	}
	return c, err
}

// OpenFolder is Open for a backend that is the checkpoint's own folder.
func OpenFolder(ctx context.Context, b storage.Backend) (*Checkpoint, error) {
	return open(ctx, b, "", checkedjson.Read[Manifest])
}

func open(ctx context.Context, b storage.Backend, dir string, read manifestReader) (*Checkpoint, error) {
	name := path.Join(dir, ManifestName)
	m, err := read(ctx, b, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s/%s: %w", b, dir, ErrGone)
	}
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Manifest: m, backend: b, dir: dir}
	if err := c.index(); err != nil {
		return nil, fmt.Errorf("%s/%s is invalid: %w", b, name, err)
	}
	return c, nil
}

// FileSize returns the length of one of the checkpoint's files.
func (c *Checkpoint) FileSize(name string) int64 { return c.files[name].Size }

// index fills c.files and checks all that readers rely on. A checksum shows
// that a manifest is unchanged, not that its writer was sound.
func (c *Checkpoint) index() error {
	c.files = make(map[string]File, len(c.Files))
	for _, f := range c.Files {
		if _, twice := c.files[f.Name]; twice || !PlainName(f.Name) {
			return fmt.Errorf("the file name %q is repeated or leaves the folder", f.Name)
		}
		if err := f.check(); err != nil {
			return err
		}
		c.files[f.Name] = f
	}
	names := make(map[string]bool)
	for _, it := range c.Items {
		if names[it.Label()] {
			return fmt.Errorf("item %q appears twice", it.Name)
		}
		names[it.Label()] = true
		if err := c.checkItem(it); err != nil {
			return fmt.Errorf("item %q: %w", it.Name, err)
		}
	}
	return nil
}

// PlainName reports whether a file's name keeps it within its folder.
func PlainName(name string) bool {
	return name != "" && name[0] != '.' && !strings.ContainsAny(name, `/\`)
}

func (c *Checkpoint) checkItem(it Item) error {
	if _, listed := c.files[it.File]; !listed && it.Kind != Tensors {
		return fmt.Errorf("its file %q is not listed", it.File)
	}
	names := make(map[string]bool, it.Tensors.Len())
	for t := range it.Tensors.All() {
		if names[t.Name] {
			return fmt.Errorf("tensor %q appears twice", t.Name)
		}
		names[t.Name] = true
		if err := c.checkTensor(t); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return nil
}

func (c *Checkpoint) checkTensor(t Tensor) error {
	check := t.CheckCover
	if c.excerpt {
		check = t.checkDisjoint
	}
	if err := check(); err != nil {
		return err
	}
	for _, p := range t.Pieces {
		size, err := safetensors.Size(t.DType, p.Shape)
		if f, listed := c.files[p.File]; err != nil || !listed || p.Start < 0 || p.Start > f.Size-size {
			return fmt.Errorf("the piece %v does not lie within %q", p.Box, p.File)
		}
	}
	return nil
}

// Committed reports whether the checkpoint has a manifest.
func Committed(ctx context.Context, b storage.Backend, id ID) (bool, error) {
	return exists(ctx, b, id.Path(ManifestName))
}

func exists(ctx context.Context, b storage.Backend, name string) (bool, error) {
	f, err := b.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, f.Close()
}
