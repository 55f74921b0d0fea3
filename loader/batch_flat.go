package loader

import "slices"

// Flat returns the rows of a batch end to end, as a tensor or a copy to a device needs them.
//
// The tokens of an indexed source are in one block already, and Flat returns that without a
// copy. The block is the batch's memory, and so goes with [Batch.Release]. Other rows are copied.
func Flat[S ~[]E, E any](b Batch[[]S]) []E {
	block, _ := any(b.block).([]E)
	n := 0
	for _, row := range b.Data {
		if len(row) == 0 || n+len(row) > len(block) || &row[0] != &block[n] {
			return slices.Concat(b.Data...)
		}
		n += len(row)
	}
	return block[:n:n]
}

// cutRows gives each row room for length tokens within one block, which is old if that is large enough.
func cutRows(rows [][]int32, old []int32, length int) (block []int32) {
	block = old
	if len(block) < len(rows)*length {
		block = make([]int32, len(rows)*length)
	}
	for i := range rows {
		rows[i] = block[i*length:][:length:length]
	}
	return block
}
