package rundir

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
)

// OutputDir holds the ranks' files of results, in the run's own folder.
const OutputDir = "output"

// Output is a checkpoint's record of those files.
type Output struct {
	Name string `json:"name"`
	// Sizes holds the length of each rank's file, for all ranks that the run has had.
	Sizes []int64 `json:"sizes"`
	// Sums has the [Extent.Sum] of each file, unless the record is of format 1.
	Sums []uint64 `json:"sums,omitempty"`
}

// SavedOutput returns a checkpoint's record, whose Name is empty if the run has no output.
func SavedOutput(ctx context.Context, c *catalog.Checkpoint) (o Output, _ error) {
	data, err := c.ReadItem(ctx, OutputItem)
	if err != nil || data == nil {
		return o, err
	}
	err = json.Unmarshal(data, &o)
	return o, err
}

// plainOutput has no methods.
type plainOutput Output

// MarshalJSON and UnmarshalJSON make checkpoint.JSON use encoding/json. Its own strict
// decoder would refuse a record of format 1, which has no Sums.
func (o Output) MarshalJSON() ([]byte, error) { return json.Marshal(plainOutput(o)) }

// UnmarshalJSON implements json.Unmarshaler.
func (o *Output) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*plainOutput)(o)) }

// An Extent is the part of a rank's file that some steps have written.
type Extent struct {
	Size int64 `json:"size"`
	// Sum is the CRC-32C of those bytes plus 1<<32, or zero if that is not known.
	Sum uint64 `json:"sum"`
}

// A CRC can be carried on from its value alone, so a cursor needs to hold nothing else.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// EmptyExtent returns the extent of no bytes, whose checksum is known.
func EmptyExtent() *Extent { return &Extent{Sum: 1 << 32} }

// Write extends e by p.
func (e *Extent) Write(p []byte) (int, error) {
	e.Size += int64(len(p))
	e.Sum = 1<<32 | uint64(crc32.Update(uint32(e.Sum), castagnoli, p))
	return len(p), nil
}

// Extent returns a rank's extent, which is empty if the run never had that rank.
func (o Output) Extent(rank int) (e Extent) {
	if rank < len(o.Sizes) {
		e.Size = o.Sizes[rank]
	}
	if rank < len(o.Sums) {
		e.Sum = o.Sums[rank]
	}
	return e
}

// With returns the record with other extents for some ranks.
func (o Output) With(extents map[int]Extent) Output {
	n := len(o.Sizes)
	for rank := range extents {
		n = max(n, rank+1)
	}
	with := Output{o.Name, make([]int64, n), make([]uint64, n)}
	for rank := range n {
		e, ok := extents[rank]
		if !ok {
			e = o.Extent(rank)
		}
		with.Sizes[rank], with.Sums[rank] = e.Size, e.Sum
	}
	return with
}

// OutputPath is the file of a rank in the run at dir. The rank goes before the
// extensions of name.
func OutputPath(dir, name string, rank int) string {
	before, after := aroundRank(name)
	return filepath.Join(dir, OutputDir, fmt.Sprint(before, rank, after))
}

// OutputRank returns the rank whose file has that base name, if any has.
func OutputRank(name, base string) (rank int, ok bool) {
	before, after := aroundRank(name)
	rank, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(base, before), after))
	return rank, err == nil && rank >= 0 && filepath.Base(OutputPath("", name, rank)) == base
}

func aroundRank(name string) (before, after string) {
	stem, _, _ := strings.Cut(name, ".")
	return stem + ".rank-", name[len(stem):]
}
