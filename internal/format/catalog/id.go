// Package catalog is the stored form of checkpoints: their folders, manifests
// and checksums, and the attempt records that say which of them count.
// docs/internals/format.md describes it.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// The folders of a store, and the file that commits a checkpoint.
const (
	CheckpointsDir = "checkpoints"
	AttemptsDir    = "attempts"
	ManifestName   = "manifest.json"
)

// ErrDamaged is wrapped by errors about a checksum that does not match or a
// file that is missing under a manifest, and by no others.
var ErrDamaged = checkedjson.ErrDamaged

// An ID names the checkpoint of a step. No two attempts share a folder.
type ID iterstate.StepID

// StepID returns the step that the checkpoint was saved after.
func (id ID) StepID() iterstate.StepID { return iterstate.StepID(id) }

// String is the name of the checkpoint's folder.
func (id ID) String() string { return fmt.Sprintf("step-%09d.a%d", id.Step, id.Attempt) }

// ParseID is the inverse of String.
func ParseID(name string) (id ID, ok bool) {
	step, attempt, _ := strings.Cut(strings.TrimPrefix(name, "step-"), ".a")
	id.Step, _ = strconv.ParseInt(step, 10, 64)
	id.Attempt, _ = strconv.Atoi(attempt)
	return id, id.Step >= 0 && id.Attempt > 0 && id.String() == name
}

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, ok := ParseID(string(text))
	if !ok {
		return fmt.Errorf("%q does not name a checkpoint", text)
	}
	*id = parsed
	return nil
}

// Compare orders by step, then by attempt.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Step, other.Step), cmp.Compare(id.Attempt, other.Attempt))
}

// Last returns the zero ID for an empty list.
func Last(ids []ID) ID {
	if len(ids) == 0 {
		return ID{}
	}
	return ids[len(ids)-1]
}

// Dir is the checkpoint's folder within its store.
func (id ID) Dir() string { return CheckpointsDir + "/" + id.String() }

// Path is the name within the store of one of the checkpoint's files.
func (id ID) Path(file string) string { return id.Dir() + "/" + file }

// Files returns the names in a checkpoint's folder.
func Files(ctx context.Context, b storage.Backend, id ID) (map[string]bool, error) {
	entries, err := b.List(ctx, id.Dir())
	names := make(map[string]bool)
	for _, e := range entries {
		names[e.Name] = true
	}
	return names, err
}

// Remove deletes a checkpoint, or what there is of one. The manifest goes
// first and durably, so that an interrupted removal is never taken for damage.
func Remove(ctx context.Context, b storage.Backend, id ID) error {
	if err := b.Delete(ctx, id.Path(ManifestName)); err != nil {
		return err
	}
	return b.DeleteAll(ctx, id.Dir())
}
