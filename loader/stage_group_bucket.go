package loader

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
)

// maxGroupTokens keeps the lengths of a plan within 32 bits.
const maxGroupTokens = 1 << 30

// BucketOptions configure [Bucket]. Tokens or Samples is required.
type BucketOptions struct {
	// Tokens is the most that a group may take with its padding: its samples times its Length.
	Tokens int
	// Samples is the most samples in a group.
	Samples int
	// Multiple rounds each group's Length up, which leaves fewer shapes to compile.
	Multiple int
	// Seed selects the groups and their order.
	Seed uint64
	// DropLong leaves out the samples that are longer than Tokens, which are otherwise an error.
	DropLong bool

	// Lengths, if set, holds the length of each sample in the source's order, and saves
	// measuring them.
	Lengths []int
	// Workers and MaxBad are as in [Options], for that measuring. A bad sample must be one that
	// fails every time, since the groups depend on it. It counts again when it is loaded.
	Workers, MaxBad int
}

// A Group is samples of about the same length, for one forward pass.
type Group[T any] struct {
	Samples []T
	// IDs holds the id of each sample, and Sources its source, as in [Batch.Sources].
	IDs     []int64
	Sources []string
	// Length is what to [Pad] the samples to.
	Length int
}

// Bucket returns the samples of src in groups of about equal length, each as large as the
// options allow. Under a later [Source.Repeat], each epoch has other groups in another order,
// and the same number of them. So src needs no Shuffle.
//
// A group counts as one sample of the result, which is indexed. By default each rank gets one group
// in a step. Set [Options.Batch] to keep the groups of a step the same at any world size.
//
// src must be finite and indexed. Bucket reads it once, until ctx ends, and calls length for each
// sample then and whenever it is loaded. The result holds 12 bytes for each sample.
func Bucket[T any](ctx context.Context, src Source[T], length func(T) int, opts BucketOptions) (Source[Group[T]], error) {
	multiple, budget := cmp.Or(opts.Multiple, 1), cmp.Or(opts.Tokens, maxGroupTokens)
	if err := cmp.Or(
		require(length != nil, "the function for Bucket is nil"),
		require(min(opts.Tokens, opts.Samples, multiple) >= 0 && opts.Tokens <= maxGroupTokens,
			"a group's Tokens (%d), Samples (%d) and Multiple (%d) must be from 0 to %d", opts.Tokens, opts.Samples, opts.Multiple, maxGroupTokens),
		require(opts.Tokens > 0 || opts.Samples > 0, "Bucket needs Tokens or Samples, to bound a group"),
		require(multiple <= budget, "a Multiple of %d does not fit into %d Tokens", multiple, budget),
	); err != nil {
		return Source[Group[T]]{}, fmt.Errorf("loader: %w", err)
	}
	return grouper[T, Group[T]]{
		src: src, length: length, byUser: true, lengths: opts.Lengths, workers: opts.Workers, maxBad: opts.MaxBad,
		longest: budget - budget%multiple, dropLong: opts.DropLong,
		// A class spans 1/64 to 1/32 of its lengths, which costs about 1% of padding.
		classOf: func(n int) int { return roundUp(max(n, 1), multiple<<max(bits.Len(uint(n/multiple))-6, 0)) },
		arrange: func(classes []int32) groupList { return fillBuckets(classes, budget, opts.Samples) },
		join: func(g Group[T]) Group[T] {
			g.Length = roundUp(g.Length, multiple)
			return g
		},
	}.source(ctx, fingerprint.Grouping{Tokens: opts.Tokens, Samples: opts.Samples, Multiple: multiple, Seed: opts.Seed})
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// fillBuckets cuts falling lengths into runs that fit the budget when they are padded to their first.
func fillBuckets(lengths []int32, budget, samples int) (l groupList) {
	l.places = make([]int32, len(lengths))
	for i := range l.places {
		l.places[i] = int32(i)
	}
	for end := 0; end < len(lengths); {
		n := max(budget/int(lengths[end]), 1)
		end += min(n, cmp.Or(samples, n), len(lengths)-end)
		l.ends = append(l.ends, int32(end))
	}
	return l
}

// Pad returns rows end to end, each filled up with pad to length elements, and a mask that is
// true for the rows' own. If any row is longer, all take its length.
func Pad[S ~[]E, E any](rows []S, length int, pad E) (padded []E, mask []bool) {
	for _, row := range rows {
		length = max(length, len(row))
	}
	padded = slices.Repeat([]E{pad}, len(rows)*max(length, 0))
	mask = make([]bool, len(padded))
	for i, row := range rows {
		for k := range copy(padded[i*length:], row) {
			mask[i*length+k] = true
		}
	}
	return padded, mask
}
