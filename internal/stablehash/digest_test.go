package stablehash

import (
	"fmt"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

type row struct {
	id     int
	Text   string
	Tokens []float32
	Tags   map[string]bool
	Next   *row
	label  *int
	When   time.Time
}

func rows() []row {
	r := row{1, "a", []float32{1, 2}, map[string]bool{"x": true, "y": false, "z": true}, &row{id: 2}, new(int), time.Unix(5, 0).UTC()}
	r.Next.Next = r.Next
	return []row{r, {}}
}

func TestDependsOnContentAlone(t *testing.T) {
	want := Of(rows())
	testutil.Golden(t, "order/digest.txt", fmt.Sprintf("%016x\n", want))
	warm := rows()
	warm[0].When = warm[0].When.In(time.FixedZone("elsewhere", 0))
	testutil.Equal(t, Of(warm), want)

	for name, change := range map[string]func([]row){
		"unexported":  func(r []row) { r[0].id++ },
		"string":      func(r []row) { r[1].Text = "b" },
		"slice":       func(r []row) { r[0].Tokens[1] = 3 },
		"map":         func(r []row) { r[0].Tags["x"], r[0].Tags["y"] = false, true },
		"pointer":     func(r []row) { r[0].Next.id++ },
		"own pointer": func(r []row) { *r[0].label = 5 },
		"order":       func(r []row) { r[0], r[1] = r[1], r[0] },
	} {
		changed := rows()
		change(changed)
		if Of(changed) == want {
			t.Errorf("a changed %s went unnoticed", name)
		}
	}
}

func TestSeesEveryTokenOfTheRowsThatItSamples(t *testing.T) {
	rows := make([][]int32, 4000)
	for i := range rows {
		rows[i] = make([]int32, 1024)
	}
	before := Of(rows)
	rows[1234][567] = 1
	testutil.Equal(t, Of(rows) == before, false)
}
