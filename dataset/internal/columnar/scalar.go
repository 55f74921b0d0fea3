package columnar

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// A Kind is what the bytes of a value stand for.
type Kind int

// The kinds.
const (
	Unreadable Kind = iota
	Null            // all values are null
	Boolean
	Signed
	Unsigned
	Float
	Text
	Blob
	UUID
	Decimal
	Date
	TimeOfDay
	Timestamp
	Duration // a number of some unit of time
)

// A Scalar is the type of a leaf.
type Scalar struct {
	// Type tells apart the types that are read differently. It is in the fingerprint.
	Type  string
	Kind  Kind
	Width int // in bytes; 0 if it varies

	Scale     int           // of a decimal
	BigEndian bool          // of a decimal
	Unit      time.Duration // of a time, or of a date that does not count days
	UTC       bool          // of a timestamp
}

// MaxDigits is far above the 76 of Arrow's widest decimal.
const MaxDigits = 1000

func (s *Scalar) isNumber() bool {
	return s.Kind == Signed || s.Kind == Unsigned || s.Kind == Float
}

// intOf returns the signed number in 1, 2, 4 or 8 bytes.
func intOf(value []byte) int64 {
	switch len(value) {
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(value)))
	case 8:
		return int64(binary.LittleEndian.Uint64(value))
	case 2:
		return int64(int16(binary.LittleEndian.Uint16(value)))
	}
	return int64(int8(value[0]))
}

// timeOf returns a date or a timestamp, in UTC.
func (s *Scalar) timeOf(value []byte) time.Time {
	const day, julianEpoch = 24 * 60 * 60, 2_440_588
	switch {
	case s.Kind == Date && s.Unit == 0:
		return time.Unix(intOf(value)*day, 0).UTC()
	case len(value) == 12: // Parquet's INT96
		return time.Unix((intOf(value[8:])-julianEpoch)*day, intOf(value[:8])).UTC()
	}
	n, perSecond := intOf(value), int64(time.Second/s.Unit)
	return time.Unix(n/perSecond, n%perSecond*int64(s.Unit)).UTC()
}

// sinceMidnight returns a time of day.
func (s *Scalar) sinceMidnight(value []byte) (time.Duration, error) {
	n := intOf(value)
	if n < 0 || n > int64(24*time.Hour/s.Unit) {
		return 0, fmt.Errorf("%d × %v is not a time of day", n, s.Unit)
	}
	return time.Duration(n) * s.Unit, nil
}

// decimalOf spells out a decimal. It is in two's complement.
func (s *Scalar) decimalOf(value []byte) (string, error) {
	n := new(big.Int)
	if !s.BigEndian {
		value = slices.Clone(value)
		slices.Reverse(value)
	}
	switch {
	case len(value) == 0 || len(value) > MaxDigits:
		return "", Damaged("a decimal cannot have %d bytes", len(value))
	case value[0] < 0x80:
		n.SetBytes(value)
	default:
		n.Sub(n.SetBytes(value), new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
	}
	if s.Scale == 0 {
		return n.String(), nil
	}
	digits, negative := strings.CutPrefix(n.String(), "-")
	digits = strings.Repeat("0", max(s.Scale+1-len(digits), 0)) + digits
	if negative {
		digits = "-" + digits
	}
	point := len(digits) - s.Scale
	return digits[:point] + "." + digits[point:], nil
}

func uuidOf(value []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", value[:4], value[4:6], value[6:8], value[8:10], value[10:])
}
