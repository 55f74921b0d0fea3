// Package npy reads the header of NumPy's .npy files.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strconv"
)

// Magic starts each file. Then come two bytes of version, the length of a Python
// dictionary in two bytes or from version 2 on four, and that dictionary.
const Magic = "\x93NUMPY"

// HeadSize is enough of a file for the header of any plain array.
const HeadSize = 4 << 10

// A Header describes an array of numbers.
type Header struct {
	// Type is as NumPy writes it: the byte order, the Kind and the Width, as in "<f4".
	Type  string
	Shape []int64
	// Fortran is set if the array is stored column by column.
	Fortran bool
	// Start is the offset of the first number, and Len how many there are.
	Start, Len int64
}

// Kind is 'b', 'i', 'u' or 'f', for booleans, signed and unsigned integers and floats.
func (h Header) Kind() byte { return h.Type[1] }

// Width is the size of a number in bytes.
func (h Header) Width() int64 { return int64(h.Type[2] - '0') }

var (
	typeEntry  = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([^'"]*)['"]`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d\s,L]*)\)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*True`)
	numberType = regexp.MustCompile(`^(\|[biu]1|[<>][iuf][248])$`)
	digits     = regexp.MustCompile(`\d+`)

	errDamaged = errors.New("its NumPy header, at offset 0, is damaged or describes no plain array")
)

// maxLen keeps the size of an array within an int64.
const maxLen = 1 << 59

// Parse reads the header from the start of a file, and checks it against the file's size.
func Parse(head []byte, size int64) (h Header, err error) {
	switch {
	case !bytes.HasPrefix(head, []byte(Magic)):
		return h, errors.New("it is not a .npy file, as numpy.save writes them")
	case len(head) < 12:
		return h, errDamaged
	case head[6] == 1:
		h.Start = 10 + int64(binary.LittleEndian.Uint16(head[8:]))
	default:
		h.Start = 12 + int64(binary.LittleEndian.Uint32(head[8:]))
	}
	head = head[:min(h.Start, int64(len(head)))]
	descr, shape := typeEntry.FindSubmatch(head), shapeEntry.FindSubmatch(head)
	if descr == nil || shape == nil {
		return h, errDamaged
	}
	if !numberType.Match(descr[1]) {
		return h, fmt.Errorf("it is a NumPy array of %q, not of integers or floats", descr[1])
	}
	h.Type, h.Fortran, h.Len = string(descr[1]), orderEntry.Match(head), 1
	for _, text := range digits.FindAll(shape[1], -1) {
		n, err := strconv.ParseInt(string(text), 10, 64)
		if err != nil || n > maxLen/max(h.Len, 1) {
			return h, errDamaged
		}
		h.Shape, h.Len = append(h.Shape, n), h.Len*n
	}
	if end := h.Start + h.Len*h.Width(); end != size {
		return h, fmt.Errorf("it is cut off or damaged: by its NumPy header it ends at offset %d, but it has %d bytes", end, size)
	}
	return h, nil
}
