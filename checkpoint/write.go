package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/floatcodec"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

const (
	// parallelWrites is how many files a rank writes at once.
	parallelWrites = 4
	// maxFileSize is where an item's tensors go on in another file, so that
	// large items are written in parallel. No tensor is split.
	maxFileSize = 512 << 20
	// maxFileTensors does the same for many small tensors, whose header is made in memory.
	maxFileTensors = 4096
)

// A destination is where a checkpoint's files are written.
type destination struct {
	storage.Backend
	history *history
	// local is set for the tier.
	local bool
}

func (s *Store) toStore() destination { return destination{s.backend, &s.history, false} }
func (s *Store) toTier() destination  { return destination{s.tier.Backend, &s.tier.history, true} }

// A writer stores one rank's files of one checkpoint.
type writer struct {
	*Store
	to    destination
	id    catalog.ID
	ctx   context.Context
	files *errgroup.Group
	// sending counts the files of tensors whose bytes the store has yet to take.
	sending sync.WaitGroup
	// dry leaves out the files of tensors.
	dry bool
	// spare names the files that only the tier gets.
	spare []string

	mu      sync.Mutex
	receipt receipt
	frozen  map[xxh3.Uint128]storedFile
}

// write stores a snapshot. No write outlives it, even if a user's function panics.
func (s *Store) write(ctx context.Context, to destination, id catalog.ID, snap *snapshot, dry bool) (w *writer, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	w = &writer{Store: s, to: to, id: id, dry: dry, frozen: make(map[xxh3.Uint128]storedFile)}
	w.receipt = receipt{Step: id.Step, Sums: snap.sums, Iterators: make(map[string][]byte)}
	w.files, w.ctx = errgroup.WithContext(ctx)
	w.files.SetLimit(parallelWrites)
	defer func() {
		cancel(err)
		_ = w.files.Wait()
	}()

	for _, p := range snap.parts {
		if err := w.writePart(snap, p); err != nil {
			// If a parallel write failed first, err is only the echo of that.
			return w, cmp.Or(context.Cause(w.ctx), fmt.Errorf("item %q: %w", p.entry.Name, err))
		}
		if p.streamed != nil {
			w.receipt.Sums[p.entry.Name+"/"] = catalog.Sum(p.streamed.Sum64())
		}
	}
	// The cores are idle while the store syncs, but earlier the search would hold it up.
	w.sending.Wait()
	w.receipt.NaN = s.findNaN(snap)
	return w, w.files.Wait()
}

func (w *writer) writePart(snap *snapshot, p *part) (err error) {
	entry := p.entry
	writes := snap.writes(p) && (w.to.local || !snap.spares(p))
	switch {
	case p.merged:
		w.receipt.Iterators[entry.Name] = p.data
		return nil
	case entry.Kind == catalog.Tensors:
		entry.Tensors, err = w.writeTensors(entry.Name, p.tensors, snap.own(p).where(func(t *namedTensor) bool { return writes || t.isShard() }), snap.spares(p))
	case !writes && p.streamed != nil:
		return p.stream(io.Discard)
	case !writes:
		return nil
	case p.stream != nil:
		d := w.draft(entry.Name, ".bin", p.stream, true)
		entry.File, err = d.Name, w.store(d)
	default:
		suffix := map[catalog.Kind]string{catalog.JSON: ".json", catalog.Binary: ".bin"}[entry.Kind]
		// Small values stay readable.
		d := w.draft(entry.Name, suffix, writeParts(p.data), len(p.data) > 64<<10)
		entry.File = d.Name
		w.files.Go(func() error { return w.store(d) })
	}
	if entry.File != "" && snap.spares(p) {
		w.spare = append(w.spare, entry.File)
	}
	w.receipt.Items = append(w.receipt.Items, entry)
	return err
}

func (w *writer) draft(item, suffix string, write func(io.Writer) error, compressible bool) catalog.Draft {
	d := catalog.Draft{
		Name: fmt.Sprintf("%s.r%d%s", item, w.place.Rank, suffix), Write: write,
		Compress: w.compress && compressible, Exclusive: w.place.World > 1 && !w.to.local,
	}
	if d.Compress {
		d.Name += catalog.CompressedSuffix
	}
	return d
}

func (w *writer) store(d catalog.Draft) error {
	file, err := catalog.WriteFile(w.ctx, w.to, w.id, d)
	w.add(file, nil)
	return err
}

func (w *writer) add(file catalog.File, content *xxh3.Uint128) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.receipt.Files = append(w.receipt.Files, file)
	if content != nil {
		w.frozen[*content] = storedFile{w.id, file}
	}
}

// An outgoing tensor is one that the rank writes.
type outgoing struct {
	*namedTensor
	// sum is that of its data, if it may be frozen or a replica.
	sum xxh3.Uint128
	// file and start are set once it has been given a place.
	file  string
	start int64
}

// writeTensors stores the rank's own among an item's tensors, and describes all. With
// spares, those that are not shards go into spare files.
func (w *writer) writeTensors(item string, all, list tensorList, spares bool) (table catalog.Table, _ error) {
	mayBeReplica := func(t *namedTensor) bool { return t.isShard() && w.place.World > 1 }
	own := make([]outgoing, len(list))
	for i, sum := range list.sums(func(t *namedTensor) bool { return mayBeReplica(t) || !w.to.history.hasChanged(item, t) }) {
		own[i] = outgoing{namedTensor: list[i], sum: sum}
	}
	n := 0
	isSpare := func(t *outgoing) bool { return spares && !t.isShard() }
	for _, g := range w.to.history.divide(item, own) {
		for tensors := range g.files(isSpare) {
			d := w.draft(item, fmt.Sprintf("-%d.safetensors", n), nil, true)
			if isSpare(tensors[0]) {
				w.spare = append(w.spare, d.Name)
			}
			if err := w.writeTensorFile(d, tensors, g.frozen); err != nil {
				return table, err
			}
			n++
		}
	}
	table.Rows = make([]string, 0, len(all))
	for _, t := range all {
		entry := catalog.Tensor{Name: t.name, DType: string(t.dtype()), Shape: t.globalShape()}
		if len(own) > 0 && own[0].namedTensor == t {
			piece := catalog.Piece{Box: t.box(), File: own[0].file, Start: own[0].start}
			if mayBeReplica(t) {
				piece.Sum = catalog.Sum(own[0].sum.Lo)
			}
			entry.Pieces, own = []catalog.Piece{piece}, own[1:]
		}
		table.Add(entry)
	}
	return table, nil
}

// writeTensorFile gives the tensors their places in a file, and begins to store that.
func (w *writer) writeTensorFile(d catalog.Draft, tensors []*outgoing, frozen bool) error {
	entries := make([]safetensors.Tensor, len(tensors))
	for i, t := range tensors {
		entries[i] = safetensors.Tensor{Name: t.name, DType: string(t.dtype()), Shape: t.shape, Size: int64(len(t.data))}
	}
	header, err := safetensors.Header(entries)
	if err != nil {
		return err
	}
	parts, content := slices.Grow([][]byte{header}, len(tensors)), xxh3.New()
	d.Layout = slices.Grow([]floatcodec.Run{{Len: len(header)}}, len(tensors))
	_, _ = content.Write(header)
	for i, t := range tensors {
		t.file, t.start = d.Name, entries[i].Start
		parts, d.Layout = append(parts, t.data), append(d.Layout, floatcodec.Run{Len: len(t.data), Width: floatWidth(t.dtype())})
		sum := t.sum.Bytes()
		_, _ = content.Write(sum[:])
	}
	if w.dry {
		return nil
	}
	w.sending.Add(1)
	sent := sync.OnceFunc(w.sending.Done)
	d.Write = func(to io.Writer) error {
		defer sent()
		return writeParts(parts...)(to)
	}
	w.files.Go(func() error {
		defer sent()
		if !frozen {
			return w.store(d)
		}
		return w.storeFrozen(d, content.Sum128())
	})
	return nil
}

// storeFrozen clones an earlier file with the same content, if that works.
func (w *writer) storeFrozen(d catalog.Draft, content xxh3.Uint128) (err error) {
	file, cloned := w.reuse(w.ctx, w.to, content, w.id, d.Name)
	if !cloned {
		file, err = catalog.WriteFile(w.ctx, w.to, w.id, d)
	}
	w.add(file, &content)
	return err
}

// floatWidth returns the size of a type's floats in bytes, or 0.
func floatWidth(t DType) int {
	switch {
	case t == C64:
		return 4
	case t == BF16, strings.HasPrefix(string(t), "F"):
		return int(safetensors.Bits(string(t)) / 8)
	}
	return 0
}

// files shares the tensors out among files, and keeps some apart from the rest. Wide types
// come first, which keeps every tensor aligned for readers that map the file.
func (g group) files(apart func(*outgoing) bool) iter.Seq[[]*outgoing] {
	slices.SortFunc(g.tensors, func(a, b *outgoing) int {
		switch {
		case apart(a) == apart(b):
			return safetensors.ByAlignment(safetensors.Tensor{Name: a.name, DType: string(a.dtype())}, safetensors.Tensor{Name: b.name, DType: string(b.dtype())})
		case apart(a):
			return 1
		}
		return -1
	})
	return func(yield func([]*outgoing) bool) {
		for rest := g.tensors; len(rest) > 0; {
			n, size := 1, len(rest[0].data)
			for ; n < min(len(rest), maxFileTensors) && size+len(rest[n].data) <= maxFileSize && apart(rest[n]) == apart(rest[0]); n++ {
				size += len(rest[n].data)
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

func writeParts(parts ...[]byte) func(io.Writer) error {
	return func(w io.Writer) error {
		for _, part := range parts {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
		return nil
	}
}
