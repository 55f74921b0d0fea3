package loader

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
)

// BestFitOptions configure [PackBestFit].
type BestFitOptions struct {
	// Length is the number of tokens in a row. It is required.
	Length int
	// Seed selects the rows and their order.
	Seed uint64
	// DropLong leaves out the documents that are longer than a row, which are otherwise an error.
	DropLong bool
	// Lengths, Workers and MaxBad are as in [BucketOptions].
	Lengths         []int
	Workers, MaxBad int
}

// PackBestFit returns rows of whole documents with little padding. From the longest document on, each
// goes into the row that it leaves the least room in. Under a later [Source.Repeat], each epoch has
// the rows in another order, and documents of equal length change places.
//
// It reads src as [Bucket] does, and its result is likewise indexed. For a stream, use [Pack].
func PackBestFit[E any](ctx context.Context, src Source[[]E], opts BestFitOptions) (Source[Row[E]], error) {
	if opts.Length <= 0 || opts.Length > maxGroupTokens {
		return Source[Row[E]]{}, fmt.Errorf("loader: cannot pack rows of %d tokens", opts.Length)
	}
	return grouper[[]E, Row[E]]{
		src: src, length: func(doc []E) int { return len(doc) }, lengths: opts.Lengths, workers: opts.Workers, maxBad: opts.MaxBad,
		longest: opts.Length, dropLong: opts.DropLong,
		classOf: func(n int) int { return n },
		arrange: func(lengths []int32) groupList { return fitBest(lengths, int32(opts.Length)) },
		join: func(g Group[[]E]) Row[E] {
			row := Row[E]{Tokens: make([]E, opts.Length), Bounds: make([]int, 1, len(g.IDs)+1), IDs: g.IDs, Sources: g.Sources}
			for i, doc := range g.Samples {
				row.Bounds = append(row.Bounds, row.Bounds[i]+copy(row.Tokens[row.Bounds[i]:], doc))
			}
			return row
		},
	}.source(ctx, fingerprint.Grouping{BestFit: true, Tokens: opts.Length, Seed: opts.Seed})
}

// fitBest packs falling lengths into rows of a capacity.
func fitBest(lengths []int32, capacity int32) (l groupList) {
	var rooms []int32 // that any row has left, in rising order
	rowsWith, rowOf := make(map[int32][]int32), make([]int32, len(lengths))
	var sizes []int32
	for i, n := range lengths {
		row, room := int32(len(sizes)), capacity
		if at, _ := slices.BinarySearch(rooms, n); at == len(rooms) {
			sizes = append(sizes, 0)
		} else {
			room = rooms[at]
			rows := rowsWith[room]
			row, rowsWith[room] = rows[len(rows)-1], rows[:len(rows)-1]
			if len(rows) == 1 {
				rooms = slices.Delete(rooms, at, at+1)
			}
		}
		rowOf[i], room = row, room-n
		sizes[row]++
		if at, found := slices.BinarySearch(rooms, room); !found {
			rooms = slices.Insert(rooms, at, room)
		}
		rowsWith[room] = append(rowsWith[room], row)
	}

	// Each row's end starts at the row's beginning, and moves on as its places arrive.
	l = groupList{make([]int32, len(lengths)), make([]int32, len(sizes))}
	for row := 1; row < len(sizes); row++ {
		l.ends[row] = l.ends[row-1] + sizes[row-1]
	}
	for i, row := range rowOf {
		l.places[l.ends[row]] = int32(i)
		l.ends[row]++
	}
	return l
}
