package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/floatcodec"
	"github.com/cairn/cairn/internal/format/safetensors"
)

const (
	// parallelWrites is how many files a rank writes at once.
	parallelWrites = 4
	// maxFileSize is where an item's tensors go on in another file, so that
	// large items are written in parallel. No tensor is split.
	maxFileSize = 512 << 20
)

// A writer stores one rank's files of one checkpoint.
type writer struct {
	*Store
	id    catalog.ID
	ctx   context.Context
	files *errgroup.Group
	// sending counts the files of tensors whose bytes the store has yet to take.
	sending sync.WaitGroup
	// dry leaves out the files of tensors.
	dry bool

	mu      sync.Mutex
	receipt receipt
	frozen  map[xxh3.Uint128]storedFile
}

// write stores a snapshot. No write outlives it, even if a user's function panics.
func (s *Store) write(ctx context.Context, id catalog.ID, snap *snapshot, dry bool) (w *writer, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	w = &writer{Store: s, id: id, dry: dry, frozen: make(map[xxh3.Uint128]storedFile)}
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
	switch {
	case p.merged:
		w.receipt.Iterators[entry.Name] = p.data
		return nil
	case entry.Kind == catalog.Tensors:
		entry.Tensors, err = w.writeTensors(entry.Name, p.tensors, snap.own(p))
	case !snap.writes(p) && p.streamed != nil:
		return p.stream(io.Discard)
	case !snap.writes(p):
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
	w.receipt.Items = append(w.receipt.Items, entry)
	return err
}

func (s *Store) draft(item, suffix string, write func(io.Writer) error, compressible bool) catalog.Draft {
	d := catalog.Draft{
		Name: fmt.Sprintf("%s.r%d%s", item, s.place.Rank, suffix), Write: write,
		Compress: s.compress && compressible, Exclusive: s.place.World > 1,
	}
	if d.Compress {
		d.Name += catalog.CompressedSuffix
	}
	return d
}

func (w *writer) store(d catalog.Draft) error {
	file, err := catalog.WriteFile(w.ctx, w.backend, w.id, d)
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

// writeTensors stores the rank's own among an item's tensors, and describes all.
func (w *writer) writeTensors(item string, all, own Tensors) (entries []catalog.Tensor, err error) {
	pieces := make(map[string][]catalog.Piece)
	shards := maps.Clone(own)
	maps.DeleteFunc(shards, func(_ string, t Tensor) bool { return t.global == nil || w.place.World == 1 })
	shardSums := shards.sums()
	n := 0
	for _, g := range w.history.divide(item, own) {
		for _, tensors := range g.tensors.files() {
			header, err := safetensors.Header(tensors)
			if err != nil {
				return nil, err
			}
			d := w.draft(item, fmt.Sprintf("-%d.safetensors", n), nil, true)
			n++
			parts, content := [][]byte{header}, xxh3.New()
			d.Layout = []floatcodec.Run{{Len: len(header)}}
			_, _ = content.Write(header)
			for _, t := range tensors {
				parts = append(parts, own[t.Name].data)
				d.Layout = append(d.Layout, floatcodec.Run{Len: int(t.Size), Width: floatWidth(DType(t.DType))})
				pieces[t.Name] = []catalog.Piece{{Box: own[t.Name].box(), File: d.Name, Start: t.Start, Sum: catalog.Sum(shardSums[t.Name].Lo)}}
				fmt.Fprint(content, g.sums[t.Name])
			}
			if w.dry {
				continue
			}
			w.sending.Add(1)
			sent := sync.OnceFunc(w.sending.Done)
			d.Write = func(to io.Writer) error {
				defer sent()
				return writeParts(parts...)(to)
			}
			w.files.Go(func() error {
				defer sent()
				if g.sums == nil {
					return w.store(d)
				}
				return w.storeFrozen(d, content.Sum128())
			})
		}
	}
	for _, name := range all.names() {
		entries = append(entries, catalog.Tensor{Name: name, DType: string(all[name].dtype), Shape: all[name].globalShape(), Pieces: pieces[name]})
	}
	return entries, nil
}

// storeFrozen clones an earlier file with the same content, if that works.
func (w *writer) storeFrozen(d catalog.Draft, content xxh3.Uint128) error {
	if from, ok := w.source(content); ok {
		file, err := catalog.CloneFile(w.ctx, w.backend, from.id, from.file, w.id, d.Name)
		if err == nil {
			w.add(file, &content)
			return nil
		}
		if !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, fs.ErrNotExist) && w.ctx.Err() == nil {
			w.log.WarnContext(w.ctx, "cannot reuse an unchanged file, so it is written again", "from", from.id, "error", err)
		}
	}
	file, err := catalog.WriteFile(w.ctx, w.backend, w.id, d)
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

// files shares the tensors out among files. Wide types come first, which keeps
// every tensor aligned for readers that map the file.
func (ts Tensors) files() [][]safetensors.Tensor {
	var all []safetensors.Tensor
	for name, t := range ts {
		all = append(all, safetensors.Tensor{Name: name, DType: string(t.dtype), Shape: t.shape, Size: int64(len(t.data))})
	}
	slices.SortFunc(all, safetensors.ByAlignment)
	return safetensors.Divide(all, maxFileSize)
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
