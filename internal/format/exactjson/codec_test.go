package exactjson

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func convert[From, To any](v From) (*To, error) {
	from, err := For[From]()
	if err != nil {
		return nil, err
	}
	data, err := from.Marshal(&v)
	if err != nil {
		return nil, err
	}
	to, err := For[To]()
	if err != nil {
		return nil, err
	}
	return to.Unmarshal(data)
}

func failure[From, To any](v From) error {
	_, err := convert[From, To](v)
	return err
}

func refusal[T any](v T) error { return failure[T, T](v) }

type tree struct {
	Name string
	Kids []*tree
}

type inner struct{ Depth int8 }

func TestRoundTrip(t *testing.T) {
	type all struct {
		inner
		Big      uint64 `json:"big,omitempty"`
		Floats   []float32
		Nil, Raw []byte
		Empty    []string
		Grid     [2][2]bool
		ByID     map[int]float64
		ByAddr   map[netip.Addr]string
		When     time.Time
		Tree     *tree
		Number   json.Number
	}
	want := all{
		inner:  inner{-3},
		Big:    math.MaxUint64,
		Floats: []float32{0.1, float32(math.Inf(-1)), math.SmallestNonzeroFloat32},
		Raw:    []byte{0xff, 0},
		Empty:  []string{},
		Grid:   [2][2]bool{{true}, {false, true}},
		ByID:   map[int]float64{-1: math.Inf(1), 2: 1.0 / 3},
		ByAddr: map[netip.Addr]string{netip.IPv6Loopback(): "<é\x00>"},
		When:   time.Unix(1e9, 5).UTC(),
		Tree:   &tree{"a", []*tree{{Name: "b"}, nil}},
	}
	got, err := convert[all, all](want)
	testutil.Must(t, err)
	if !reflect.DeepEqual(*got, want) {
		t.Errorf("got %+v\nwant %+v", *got, want)
	}

	odd, err := convert[[]float64, []float64]([]float64{math.NaN(), math.Copysign(0, -1)})
	testutil.Must(t, err)
	testutil.Equal(t, fmt.Sprint(*odd), "[NaN -0]")
}

func TestRefusals(t *testing.T) {
	type stamped struct {
		time.Time
		Count int
	}
	type shadowed struct {
		inner
		Depth int
	}
	type rate struct{ LR float64 }
	type grown struct{ LR, Decay float64 }
	loop := &tree{}
	loop.Kids = []*tree{loop}

	for want, err := range map[string]error{
		"field hidden of":            refusal([]struct{ hidden int }{{1}}),
		"is an interface":            refusal(map[string]any{}),
		"has no JSON form":           refusal(struct{ F func() }{}),
		"cannot be a key":            refusal(map[float64]int{}),
		"embedded time.Time":         refusal(stamped{}),
		`two fields are named`:       refusal(shadowed{}),
		`field Name: the string "\x`: refusal(tree{Name: "\xff"}),
		"not UTF-8":                  refusal(map[string]int{"\xff": 1}),
		"contains itself":            refusal(loop),
		"pointer to nil":             refusal(new([]int)),
		`has ["Decay" "LR"]`:         failure[rate, grown](rate{}),
		`["Decay" "LR"] were saved`:  failure[grown, rate](grown{}),
		"2 elements were saved":      failure[[2]int, [3]int]([2]int{}),
		"null is not a int":          failure[*int, int](nil),
		"number 300":                 failure[int, int8](300),
		`"x" is not a float64`:       failure[string, float64]("x"),
	} {
		testutil.WantError(t, err, want)
	}
}
