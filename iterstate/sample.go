package iterstate

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Sample names a sample by its id in its data set. If the data set is a part of a mix or a
// concatenation, Source is the name of that part.
type Sample struct {
	Source string `json:"source,omitempty"`
	ID     int64  `json:"id"`
}

// String returns the form that cairn's commands print and take: 4093, or web:4093.
func (s Sample) String() string {
	if s.Source == "" {
		return strconv.FormatInt(s.ID, 10)
	}
	return fmt.Sprintf("%s:%d", s.Source, s.ID)
}

// Compare orders samples by source and then by id.
func (s Sample) Compare(other Sample) int {
	return cmp.Or(strings.Compare(s.Source, other.Source), cmp.Compare(s.ID, other.ID))
}

// A Part says how much has been taken from a part of a mix or a concatenation.
type Part struct {
	Source string `json:"source"`
	// Samples includes skipped samples. Under a Pack it counts documents, not rows.
	Samples int64 `json:"samples"`
	// Size is the number of samples in an epoch of the part, or 0 if that is unknown.
	Size int64 `json:"size,omitempty"`
	// Epoch counts the epochs that are complete.
	Epoch int64 `json:"epoch"`
}

// Progress returns what each part has given so far, sorted by name. For a stream on
// several ranks, call it on their merged state.
func (s State) Progress() (parts []Part) {
	all := slices.Clone(s.Parts)
	for _, lane := range s.Lanes {
		all = append(all, lane.Parts...)
	}
	slices.SortStableFunc(all, func(a, b Part) int { return strings.Compare(a.Source, b.Source) })
	for _, p := range all {
		if last := len(parts) - 1; last >= 0 && parts[last].Source == p.Source {
			p.Samples, p.Epoch, parts = p.Samples+parts[last].Samples, min(p.Epoch, parts[last].Epoch), parts[:last]
		}
		if p.Size > 0 {
			p.Epoch = p.Samples / p.Size
		}
		parts = append(parts, p)
	}
	return parts
}
