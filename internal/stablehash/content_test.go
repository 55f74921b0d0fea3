package stablehash

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestContentSeesPlainDataAndNothingShared(t *testing.T) {
	type sample struct {
		Tokens []int32
		label  float32
		Text   *string
		Fields map[string]any
		Read   time.Time
		Shared *[]int
		calls  *int
	}
	fresh := func(change func(*sample)) uint64 {
		s := sample{Tokens: []int32{1, 2}, Text: new("a"), Fields: map[string]any{"x": []any{1.0, "y"}, "z": nil}, Shared: &[]int{1}, calls: new(0)}
		change(&s)
		return Content(&s)
	}
	want := fresh(func(*sample) {})
	for _, change := range []func(*sample){
		func(s *sample) { s.Tokens[1]++ },
		func(s *sample) { s.label++ },
		func(s *sample) { *s.Text = "b" },
		func(s *sample) { s.Fields["x"] = []any{3.0, "y"} },
	} {
		testutil.Equal(t, fresh(change) == want, false)
	}
	testutil.Equal(t, fresh(func(s *sample) { s.Read, (*s.Shared)[0], *s.calls = time.Now(), 2, 1 }), want)
}
