package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
)

// State is what a checkpoint holds, by name.
//
// Names become file names. They consist of up to 128 letters, digits, '_', '-'
// and '.', and must differ by more than case. Those that start with "cairn."
// are cairn's own, and a load passes over them unless it asks for them.
type State map[string]Item

// An Item is a part of a program's state that can be saved, and restored in
// place. [Tensors], [TensorFuncs], [JSON], [Binary], [Funcs] and [Iterator] make
// one, and [PerRank], [FromRankZero], [Optional] and [Drop] mark it.
type Item interface {
	kind() catalog.Kind
	// check reports what would keep the item from being saved.
	check() error
	// capture fills in the item's part of a snapshot.
	capture(p *part) error
	// prepare compares the item with its entry and adds its part to a
	// restore. It changes nothing.
	prepare(ctx context.Context, r *restore, entry catalog.Item) error
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

// Check reports what would keep the state from being saved or restored: a bad
// name, a shape that does not fit its data, tensors that share memory, or a
// type that JSON cannot hold. Save and Load call it; call it earlier to fail
// before the work that was to be saved.
func (s State) Check() error {
	if err := s.check(); err != nil {
		return fmt.Errorf("checkpoint: %w", err)
	}
	return nil
}

func (s State) check() error {
	if len(s) == 0 {
		return errors.New("the state has no items")
	}
	folded := make(map[string]string)
	for _, name := range s.names() {
		if !validName.MatchString(name) {
			return fmt.Errorf("%q cannot name an item: use up to 128 letters, digits, '_', '-' and '.'", name)
		}
		if twin, ok := folded[strings.ToLower(name)]; ok {
			return fmt.Errorf("the items %q and %q differ only in case", twin, name)
		}
		folded[strings.ToLower(name)] = name
		if marksOf(s[name]).Item == nil {
			return fmt.Errorf("item %q is nil", name)
		}
		if err := s[name].check(); err != nil {
			return fmt.Errorf("item %q: %w", name, err)
		}
		if _, merged := marksOf(s[name]).Item.(iterator); merged && marksOf(s[name]).scope != replicated {
			return fmt.Errorf("item %q: iterator states are merged, so they take no mark of a rank", name)
		}
	}
	return checkDisjoint(s)
}

func (s State) names() []string { return slices.Sorted(maps.Keys(s)) }

// lacking returns the names of one sorted list that another lacks.
func lacking(list, other []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(name string) bool {
		_, found := slices.BinarySearch(other, name)
		return found
	})
}

// A nameMismatch is how the names in a checkpoint differ from the program's, and what would mend each side.
type nameMismatch struct {
	what              string
	unused, missing   []string
	toDrop, toLetPass string
}

func (m nameMismatch) err() error {
	var faults, remedies []string
	if len(m.unused) > 0 {
		faults, remedies = append(faults, fmt.Sprintf("the checkpoint has %s that the program lacks: %s", m.what, some(m.unused))), append(remedies, m.toDrop)
	}
	if len(m.missing) > 0 {
		faults, remedies = append(faults, fmt.Sprintf("the program has %s that the checkpoint lacks: %s", m.what, some(m.missing))), append(remedies, m.toLetPass)
	}
	if len(faults) == 0 {
		return nil
	}
	return guard.Refuse(fmt.Errorf("%s; %s", strings.Join(faults, "; "), strings.Join(remedies, "; ")))
}

// some lists the first few names.
func some(names []string) string {
	const limit = 12
	if len(names) > limit {
		return fmt.Sprintf("%q and %d more", names[:limit], len(names)-limit)
	}
	return fmt.Sprintf("%q", names)
}
