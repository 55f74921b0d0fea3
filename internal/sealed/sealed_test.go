package sealed

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/cairn/cairn/internal/testkit"
)

type record struct {
	Step int `json:"step"`
}

func TestEveryFlippedBitAndCutIsDamage(t *testing.T) {
	data, err := Marshal(record{7})
	testkit.Must(t, err)
	got, err := Unmarshal[record](data)
	testkit.Must(t, err)
	testkit.Equal(t, got, record{7})

	for i := range data {
		_, err := Unmarshal[record](data[:i])
		testkit.WantIs(t, err, ErrDamaged)
		for bit := range 8 {
			flipped := slices.Clone(data)
			flipped[i] ^= 1 << bit
			_, err := Unmarshal[record](flipped)
			testkit.WantIs(t, err, ErrDamaged)
		}
	}
}

func TestAFutureVersionIsNotDamage(t *testing.T) {
	data, err := Marshal(record{7})
	testkit.Must(t, err)
	for _, version := range []string{"4", "99"} {
		_, err := Unmarshal[record](bytes.Replace(data, []byte(strconv.Itoa(Format)), []byte(version), 1))
		testkit.WantError(t, err, "format version "+version, "upgrade")
		testkit.Equal(t, errors.Is(err, ErrDamaged), false)
	}
}
