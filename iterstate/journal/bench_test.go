package journal

import (
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
)

// BenchmarkBatch records shuffled batches of 32 in groups, as a loader of tokens does, and consumes each.
func BenchmarkBatch(b *testing.B) {
	j, err := Open(b.TempDir(), Options{})
	testutil.Must(b, err)
	defer j.Close()
	group := make([]iterstate.Entry, 7)
	for i := range group {
		group[i] = iterstate.Entry{Positions: make([]int64, 32), IDs: make([]int64, 32)}
	}
	state := iterstate.State{World: 1, Pipeline: []string{"data: 131071 samples, tokens=uint16, seq_len=1024+1, files=1:0123456789abcdef", "shuffle: seed 1", "repeat"}}
	for step := 0; b.Loop(); step++ {
		if step%len(group) == 0 {
			for i := range group {
				e := &group[i]
				e.Start = state.Position
				for k := range e.IDs {
					e.Positions[k], e.IDs[k] = e.Start+int64(k), rand.Int64N(1<<17)
				}
				state.Step, state.Position = state.Step+1, state.Position+32
				e.State = state
			}
			testutil.Must(b, j.Record(group))
		}
		testutil.Must(b, j.Consume(group[step%len(group)].State, ConsumeOptions{}))
	}
}
