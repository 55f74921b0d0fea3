package page

// Values are a column's values, each as bytes: numbers in little-endian order, and
// booleans as 0 or 1.
type Values struct {
	Data []byte
	// Width is the size of each value, or 0 if that varies.
	Width  int
	bounds []uint32 // if Width is 0: where each value starts, and where the last ends
}

// NewValues returns an empty list with room for n values.
func NewValues(n, width int) Values {
	if width == 0 {
		return Values{bounds: make([]uint32, 1, n+1)}
	}
	return Values{Width: width}
}

// Len returns the number of values.
func (v *Values) Len() int {
	if v.Width == 0 {
		return max(len(v.bounds)-1, 0)
	}
	return len(v.Data) / v.Width
}

// At returns value i, without a copy.
func (v *Values) At(i int) []byte {
	if v.bounds == nil {
		return v.Data[i*v.Width:][:v.Width]
	}
	return v.Data[v.bounds[i]:v.bounds[i+1]]
}

// Add appends a copy of a value.
func (v *Values) Add(value []byte) {
	v.Data = append(v.Data, value...)
	if v.Width == 0 {
		v.bounds = append(v.bounds, uint32(len(v.Data)))
	}
}
