package iterstate_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
)

func state(rank, world int) iterstate.State {
	s := iterstate.State{
		Step: 3, Position: 1 << 40, Rank: rank, World: world, Pipeline: []string{"data(samples=9)", "repeat"},
		LaneCount: 6, Skips: []iterstate.Range{{From: 1 << 41, To: 1 << 42}}, LeftOut: int64(6 / world),
	}
	for i := rank; i < s.LaneCount; i += world {
		s.Lanes = append(s.Lanes, iterstate.Lane{Index: i, Samples: 7, State: []byte{byte(i)}})
	}
	return s
}

func encode(t testutil.T, s iterstate.State) []byte {
	data, err := s.MarshalBinary()
	testutil.Must(t, err)
	return data
}

func reseal(body []byte) []byte {
	return binary.LittleEndian.AppendUint64(slices.Clone(body), xxh3.Hash(body))
}

func TestVersion1IsStillRead(t *testing.T) {
	dump, err := os.ReadFile(testutil.Testdata(t, "iterstate/state.hex"))
	testutil.Must(t, err)
	var digits []string
	for line := range strings.Lines(string(dump)) {
		offsetAndBytes, _, _ := strings.Cut(line, "|")
		digits = append(digits, strings.Fields(offsetAndBytes)[1:]...)
	}
	data, err := hex.DecodeString(strings.Join(digits, ""))
	testutil.Must(t, err)
	var got iterstate.State
	testutil.Must(t, got.UnmarshalBinary(data))
	testutil.Equal(t, got, state(1, 2))
}

func TestEncoding(t *testing.T) {
	data := encode(t, state(1, 2))
	testutil.Golden(t, "iterstate/state-v2.hex", hex.Dump(data))
	var got iterstate.State
	testutil.Must(t, got.UnmarshalBinary(data))
	testutil.Equal(t, got, state(1, 2))

	for i := range data {
		testutil.WantError(t, got.UnmarshalBinary(data[:i]), "damaged")
		flipped := slices.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		testutil.WantError(t, got.UnmarshalBinary(flipped), "damaged")
	}
	data[4] = 9
	testutil.WantError(t, got.UnmarshalBinary(reseal(data[:len(data)-8])), "format version 9", "upgrade")
	testutil.Equal(t, got, state(1, 2))
}

func FuzzUnmarshal(f *testing.F) {
	data := encode(f, state(1, 2))
	f.Add(data[:len(data)-8])
	f.Add([]byte("CIST\x01\x00\x00\x00\x02\xfe\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var s, again iterstate.State
		if s.UnmarshalBinary(reseal(body)) == nil {
			testutil.Must(t, again.UnmarshalBinary(encode(t, s)))
			testutil.Equal(t, again, s)
		}
	})
}

func TestMerge(t *testing.T) {
	got, err := iterstate.Merge(state(2, 3), state(0, 3), state(1, 3))
	testutil.Must(t, err)
	testutil.Equal(t, got, state(0, 1))

	ahead, other := state(1, 2), state(1, 2)
	ahead.Step++
	other.Pipeline = other.Pipeline[:1]
	lame, twin, eager := state(1, 2), state(1, 2), state(1, 2)
	lame.Lanes, twin.Lanes[0], eager.Skips = lame.Lanes[1:], iterstate.Lane{Samples: 8}, nil
	for want, states := range map[string][]iterstate.State{
		"no states":                {},
		"hold 5 of 6 lanes":        {state(0, 2), lame},
		"lane 0 has yielded 8":     {state(0, 2), twin},
		"rank 1 skips []":          {state(0, 2), eager},
		"invalid state":            {{}},
		"rank 1 of 3 is missing":   {state(0, 3), state(2, 3)},
		"rank 0 is given twice":    {state(0, 2), state(0, 2)},
		"world sizes, 2 and 3":     {state(0, 2), state(1, 3)},
		"rank 1 at step 4":         {state(0, 2), ahead},
		"has repeat, but the load": {state(0, 2), other},
	} {
		_, err := iterstate.Merge(states...)
		testutil.WantError(t, err, want)
	}
}

func ExampleMerge() {
	pipeline := iterstate.Pipeline{"data(samples=48)"}
	merged, err := iterstate.Merge(
		iterstate.State{Step: 3, Position: 24, Rank: 0, World: 2, Pipeline: pipeline},
		iterstate.State{Step: 3, Position: 24, Rank: 1, World: 2, Pipeline: pipeline},
	)
	fmt.Println(merged.Step, merged.Position, err)
	// Output: 3 24 <nil>
}
