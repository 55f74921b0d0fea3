package catalog

import (
	"io"
	"sync"

	"github.com/cairn/cairn/internal/format/floatcodec"
)

// parallelBlocks is how many blocks of one file are encoded at once. Each takes
// twice its size in memory.
const parallelBlocks = 3

// A compressor encodes blocks in the background, and writes them in order on its
// caller's goroutine.
type compressor struct {
	w       io.Writer
	layout  []floatcodec.Run // from the current block on
	laidOut int              // bytes of layout[0] in earlier blocks

	encoding sync.WaitGroup
	// blocks[current] is being filled.
	blocks  *ring
	current int
	ends    []int64
	written int64
}

type ring [parallelBlocks]block

// rings reuses the buffers, so that a large checkpoint does not allocate them for each file.
var rings = sync.Pool{New: func() any { return new(ring) }}

func newCompressor(w io.Writer, layout []floatcodec.Run) *compressor {
	return &compressor{w: w, layout: layout, blocks: rings.Get().(*ring)}
}

// close waits for the background, and drops what has not been written.
func (c *compressor) close() {
	c.encoding.Wait()
	for i := range c.blocks {
		b := &c.blocks[i]
		b.raw, b.done = b.raw[:0], nil
	}
	rings.Put(c.blocks)
}

type block struct {
	raw, encoded []byte
	done         chan struct{} // nil unless it is yet to be written
}

func (c *compressor) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		b := &c.blocks[c.current]
		n := min(len(p)-written, blockSize-len(b.raw))
		b.raw, written = append(b.raw, p[written:written+n]...), written+n
		if len(b.raw) == blockSize {
			err = c.advance()
		}
	}
	return written, err
}

// advance begins to encode the current block, unless it is empty, and makes room
// for the next by writing the oldest.
func (c *compressor) advance() error {
	if b := &c.blocks[c.current]; len(b.raw) > 0 {
		runs := c.takeRuns(len(b.raw))
		b.done = make(chan struct{})
		c.encoding.Go(func() {
			defer close(b.done)
			b.encoded = floatcodec.Encode(b.encoded[:0], b.raw, runs)
		})
	}
	c.current = (c.current + 1) % parallelBlocks
	b := &c.blocks[c.current]
	if b.done == nil {
		return nil
	}
	<-b.done
	b.raw, b.done, c.written = b.raw[:0], nil, c.written+int64(len(b.encoded))
	c.ends = append(c.ends, c.written)
	_, err := c.w.Write(b.encoded)
	return err
}

// finish writes the rest, and returns where each block ends.
func (c *compressor) finish() (ends []int64, err error) {
	for i := 0; i < parallelBlocks && err == nil; i++ {
		err = c.advance()
	}
	return c.ends, err
}

// takeRuns returns the layout of the next n bytes.
func (c *compressor) takeRuns(n int) (runs []floatcodec.Run) {
	for n > 0 && len(c.layout) > 0 {
		run := c.layout[0]
		run.Len = min(run.Len-c.laidOut, n)
		runs, n, c.laidOut = append(runs, run), n-run.Len, c.laidOut+run.Len
		if c.laidOut == c.layout[0].Len {
			c.layout, c.laidOut = c.layout[1:], 0
		}
	}
	return runs
}
