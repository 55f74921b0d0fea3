package checkedjson

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

type record struct {
	Step int `json:"step"`
}

func TestEveryFlippedBitAndCutIsDamage(t *testing.T) {
	data, err := Marshal(record{7})
	testutil.Must(t, err)
	var compact bytes.Buffer
	testutil.Must(t, WriteCompact(record{7})(&compact))
	wantEveryChangeFound(t, data)
	wantEveryChangeFound(t, compact.Bytes())
}

func wantEveryChangeFound(t *testing.T, data []byte) {
	t.Helper()
	got, err := Unmarshal[record](data)
	testutil.Must(t, err)
	testutil.Equal(t, got, record{7})

	for i := range data {
		_, err := Unmarshal[record](data[:i])
		testutil.WantIs(t, err, ErrDamaged)
		for bit := range 8 {
			flipped := slices.Clone(data)
			flipped[i] ^= 1 << bit
			_, err := Unmarshal[record](flipped)
			testutil.WantIs(t, err, ErrDamaged)
		}
	}
}

func TestAFutureVersionIsNotDamage(t *testing.T) {
	data, err := Marshal(record{7})
	testutil.Must(t, err)
	for _, version := range []string{"4", "99"} {
		_, err := Unmarshal[record](bytes.Replace(data, []byte(strconv.Itoa(Format)), []byte(version), 1))
		testutil.WantError(t, err, "format version "+version, "upgrade")
		testutil.Equal(t, errors.Is(err, ErrDamaged), false)
	}
}

func TestARecordThatCouldNotBeReadIsNotWritten(t *testing.T) {
	err := Stream(func(e *Encoder) {
		e.size += maxSize - 100
		Value(e, strings.Repeat("a", 100))
	})(io.Discard)
	testutil.WantError(t, err, "longer than")
}
