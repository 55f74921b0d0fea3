package loader

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// PackOptions configure [Pack].
type PackOptions struct {
	// Length is the number of tokens in a row. It is required.
	Length int
	// Whole keeps documents whole: one that does not fit starts the next row,
	// and one longer than a row is a bad sample. Otherwise documents are cut
	// wherever a row ends.
	Whole bool
}

// A Row is documents packed end to end.
type Row[E any] struct {
	// Tokens has the full length. Those after the last bound are zero padding.
	Tokens []E
	// Document i is Tokens[Bounds[i]:Bounds[i+1]], so Bounds starts with 0. An
	// attention mask should keep tokens from seeing across a bound.
	Bounds []int
	// IDs holds the id of each document. The first is the row's own.
	IDs []int64
	// Sources holds the source of each, as in [Batch.Sources].
	Sources []string
	// Offset is how many tokens of the first document are in earlier rows.
	Offset int
}

// Pack returns a stream of rows filled with the documents of src, in order.
// Empty documents are passed over, and no separator is added. Each lane packs
// its own share, and pads its last row.
func Pack[E any](src Source[[]E], opts PackOptions) Source[Row[E]] {
	return stage(src, inLanes, func(src node[[]E], set setting) node[Row[E]] {
		if err := require(opts.Length > 0, "cannot pack rows of %d tokens", opts.Length); err != nil {
			return invalid[Row[E]](err)
		}
		r := src.withRepeatCounts().then(&fingerprint.Pack{Length: opts.Length, Whole: opts.Whole}).uncounted().needingValues()
		r.traits |= unstableIDs
		r.sampleBytes = int64(opts.Length) * int64(reflect.TypeFor[E]().Size())
		return node[Row[E]]{spec: r, open: buffered(func(sh share, saved []byte) filler[Row[E]] {
			used, before := readCounted(wire.NewReader(saved))
			p := &packer[E]{PackOptions: opts, used: int(used), before: before, named: src.has(named), skippedSamples: set.skippedSamples}
			p.replayed, p.input = sh.replay != noReplay, src.lane(sh.thinning(replayOne), p.before)
			return p
		})}
	})
}

// A packer may hold a document that did not fit into the last row. Its state is then the state
// of its input before that document, and how many of the tokens are used.
type packer[E any] struct {
	PackOptions
	input  lane[[]E]
	held   *item[[]E] // nil after a restore, until it is read again
	before []byte
	used   int
	named  bool
	// Skipped documents are passed over, unless replayed is set. A later buffer may then ask
	// again for rows from before the skip, so the documents keep their room, as padding.
	skippedSamples []iterstate.Sample
	replayed       bool
}

// fill returns the bad samples that it meets, and then one row.
func (p *packer[E]) fill(ctx context.Context) (items []item[Row[E]], err error) {
	out := item[Row[E]]{value: Row[E]{Tokens: make([]E, p.Length), Bounds: []int{0}}}
	row, members := &out.value, new([]member)
	for filled := 0; filled < p.Length; {
		doc, err := p.document(ctx)
		if errors.Is(err, errEnd) && filled > 0 {
			break
		}
		if err != nil {
			return nil, err
		}
		if doc.bad != nil {
			items, p.held = append(items, item[Row[E]]{ref: doc.ref}), nil
			if filled == 0 {
				return items, nil
			}
			continue
		}
		if p.Whole && len(doc.value) > p.Length-filled {
			break
		}

		if tokens := doc.value[p.used:min(len(doc.value), p.used+p.Length-filled)]; len(tokens) > 0 {
			if filled == 0 {
				out.ref = doc.ref
			}
			if !containsSample(p.skippedSamples, doc.name()) {
				p.add(&out, members, doc, tokens)
			}
			filled, p.used = filled+len(tokens), p.used+len(tokens)
		}
		if p.used == len(doc.value) {
			p.held, p.used = nil, 0
		}
	}
	out.members = members
	if len(row.IDs) == 0 {
		out.bad = errSkipped
	}
	return append(items, out), nil
}

// add appends tokens of a document to a row.
func (p *packer[E]) add(out *item[Row[E]], members *[]member, doc *item[[]E], tokens []E) {
	row := &out.value
	if len(row.IDs) == 0 {
		row.Offset = p.used
	}
	end := row.Bounds[len(row.IDs)]
	row.Bounds, row.IDs = append(row.Bounds, end+copy(row.Tokens[end:], tokens)), append(row.IDs, doc.id)
	if p.named {
		row.Sources = append(row.Sources, doc.source)
	}
	for _, m := range doc.all() {
		m.continued = m.continued || p.used > 0
		*members = append(*members, m)
	}
	out.digest = stablehash.Hash(out.digest, doc.digest)
}

// document returns the document that the packer holds, or else reads the next.
func (p *packer[E]) document(ctx context.Context) (_ *item[[]E], err error) {
	if p.held != nil {
		return p.held, nil
	}
	doc, err := p.nextDocument(ctx)
	switch {
	case p.used > 0 && (errors.Is(err, errEnd) || err == nil && (doc.bad != nil || len(doc.value) <= p.used)):
		err = errReplayDiffers
	case err == nil && doc.bad == nil && p.Whole && len(doc.value) > p.Length:
		err = doc.fail(ctx, fmt.Errorf("its %d tokens do not fit whole into a row of %d", len(doc.value), p.Length))
	}
	if err == nil {
		p.held = &doc
	}
	return p.held, err
}

func (p *packer[E]) nextDocument(ctx context.Context) (doc item[[]E], err error) {
	for ; ; p.used = 0 {
		if p.before, err = p.input.save(nil); err != nil {
			return doc, err
		}
		if doc, err = p.input.next(ctx); err != nil {
			return doc, err
		}
		if doc.bad != errWithdrawn && (p.replayed || !containsSample(p.skippedSamples, doc.name())) {
			err = doc.force(ctx)
			return doc, err
		}
	}
}

func (p *packer[E]) save(b []byte) ([]byte, error) {
	b = wire.AppendInt(b, p.used)
	if p.held != nil {
		return append(b, p.before...), nil
	}
	return p.input.save(b)
}

func (e *explainer) pack(s *storedStage, r *wire.Reader) {
	readBufferState(r)
	e.add(s, "%d tokens into a document", e.counted(s, r))
}

func (p *packer[E]) close() error { return p.input.close() }
