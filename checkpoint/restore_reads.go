package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/guard"
)

// A readPlan is the reads of one phase of a restore. Most go straight into the program's
// memory. Those that are converted or compared pass through a window.
type readPlan struct {
	direct              catalog.Spans
	converted, compared []bufferedRead
}

// A target is a tensor of the program. Its data is the memory to fill.
type target struct {
	Tensor
	name string
	plan *readPlan // that fills it
}

// A bufferedRead is some bytes of a file, and what is to be done with them.
type bufferedRead struct {
	file        string
	start, size int64
	use         func(data []byte) error
}

// windowSize bounds the bytes of buffered reads in memory, and bufferedElements those of each.
const windowSize, bufferedElements = 32 << 20, 1 << 18

func (r *readPlan) fill(from catalog.Tensor, to target) error {
	dtype := string(to.dtype())
	if from.DType == dtype {
		if r.direct == nil {
			r.direct = make(catalog.Spans)
		}
		return r.direct.Add(from, to.box(), to.data)
	}
	return addBuffered(&r.converted, from, to, func(own, stored []byte) error {
		return safetensors.Convert(dtype, own, from.DType, stored)
	})
}

// compare makes sure that a tied weight is stored with the values that its memory has got from another.
func (r *readPlan) compare(from catalog.Tensor, to target) error {
	return addBuffered(&r.compared, from, to, func(own, stored []byte) error {
		same := make([]byte, len(own))
		if err := safetensors.Convert(string(to.dtype()), same, from.DType, stored); err != nil || bytes.Equal(own, same) {
			return err
		}
		return fmt.Errorf("the program ties it to %q, but their stored values differ: untie them, or load only one", to.name)
	})
}

// addBuffered has use called with each part of the target's memory, and the stored bytes for it.
func addBuffered(list *[]bufferedRead, from catalog.Tensor, to target, use func(own, stored []byte) error) error {
	fromBits, toBits, name := safetensors.Bits(from.DType), safetensors.Bits(string(to.dtype())), from.Name
	return from.Runs(to.box(), func(run catalog.Run) {
		for done := int64(0); done < run.Count; done += bufferedElements {
			n := min(run.Count-done, bufferedElements)
			own := to.data[(run.First+done)*toBits/8:][:n*toBits/8]
			*list = append(*list, bufferedRead{run.File, run.Start + done*fromBits/8, n * fromBits / 8, func(stored []byte) error {
				if err := use(own, stored); err != nil {
					return guard.Refuse(fmt.Errorf("tensor %q: %w", name, err))
				}
				return nil
			}})
		}
	})
}

// A spanReader fills spans from some files.
type spanReader func(context.Context, catalog.Spans) error

func (r *readPlan) run(ctx context.Context, read spanReader) error {
	if err := read(ctx, r.direct); err != nil {
		return err
	}
	if err := readInWindows(ctx, read, r.converted, true); err != nil {
		return err
	}
	return readInWindows(ctx, read, r.compared, true)
}

// check reads all that run will, and changes nothing.
func (r *readPlan) check(ctx context.Context, from *catalog.Checkpoint) error {
	if err := from.Check(ctx, r.direct); err != nil {
		return err
	}
	return readInWindows(ctx, from.Check, slices.Concat(r.converted, r.compared), false)
}

// readInWindows makes reads a window at a time, in the order of their files.
func readInWindows(ctx context.Context, read spanReader, reads []bufferedRead, use bool) error {
	slices.SortFunc(reads, func(a, b bufferedRead) int { return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.start, b.start)) })
	var total int64
	for _, p := range reads {
		total += p.size
	}
	window := make([]byte, min(total, windowSize))
	for len(reads) > 0 {
		spans, room := make(catalog.Spans), window
		var stored [][]byte
		for _, p := range reads {
			if p.size > int64(len(room)) {
				break
			}
			spans[p.file] = append(spans[p.file], catalog.Span{Start: p.start, Data: room[:p.size]})
			stored, room = append(stored, room[:p.size]), room[p.size:]
		}
		if err := read(ctx, spans); err != nil {
			return err
		}
		if use {
			errs := make([]error, len(stored))
			inParallel(len(stored), func(i int) { errs[i] = reads[i].use(stored[i]) })
			if err := cmp.Or(errs...); err != nil {
				return err
			}
		}
		reads = reads[len(stored):]
	}
	return nil
}
