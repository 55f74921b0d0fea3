package floatcodec

// A Run is a stretch of a block that holds little-endian floats of Width bytes
// (1, 2, 4 or 8), or, with Width 0, anything else.
type Run struct{ Len, Width int }

const (
	// A run of fewer floats than this shares a neighbor's Huffman table. Longer
	// ones gain from their own, since tensors differ in scale.
	ownTableFloats = 1024
	// Fewer floats than this cannot pay for the framing of their planes.
	minSplitFloats = 64
)

// plan returns runs that are worth coding apart, cover exactly n bytes, and
// hold whole floats. It reuses the memory of buf.
func plan(buf, runs []Run, n int) []Run {
	joined := buf[:0]
	for _, run := range runs {
		size := min(max(run.Len, 0), n)
		n -= size
		if isFloatWidth(run.Width) {
			odd := size % run.Width
			joined = appendRun(joined, Run{size - odd, run.Width})
			size = odd
		}
		joined = appendRun(joined, Run{Len: size})
	}
	joined = appendRun(joined, Run{Len: n})

	// Only now is it known which tiny runs found no neighbor to join.
	planned := joined[:0]
	for _, run := range joined {
		if run.Len < minSplitFloats*run.Width {
			run.Width = 0
		}
		planned = appendRun(planned, run)
	}
	return planned
}

// appendRun adds run to runs, as part of the last one if they code well together.
func appendRun(runs []Run, run Run) []Run {
	if run.Len == 0 {
		return runs
	}
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.Width == run.Width && (run.Width == 0 || min(last.Len, run.Len) < ownTableFloats*run.Width) {
			last.Len += run.Len
			return runs
		}
	}
	return append(runs, run)
}
