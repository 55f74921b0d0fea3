package datafile

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/datafile/diskcache"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A data set is recognised in two ways. Its fingerprint hashes a few pieces of each file, so it is ready
// at once. Its identity is a hash of every byte of each file, which may take hours and so is computed
// while the first steps run. Each hash is stored with the file's stamp. While the stamp stays the same,
// the file is not read again, either at a resume or to check that it has not changed under a running
// job.

// Include adds files to those that make up the set's identity, in order.
func (g *Group) Include(files ...*File) { g.included = append(g.included, files...) }

// SetSum records the hash of the content, for a pass that has read the file anyway.
func (f *File) SetSum(sum uint64) { f.sum.Store(max(sum, 1)) }

// Files returns the identity. A file that has not been hashed yet has a Sum of 0.
func (g *Group) Files() []iterstate.File {
	files, pinned := make([]iterstate.File, len(g.included)), make(map[string]bool)
	for i, f := range g.included {
		files[i] = f.identity()
		if pin := g.pinOf(f); !pinned[pin] {
			files[i].Pin, pinned[pin] = pin, true
		}
	}
	return files
}

func (f *File) identity() iterstate.File {
	return iterstate.File{Sum: f.sum.Load(), Place: xxh3.HashString(f.group.location(f.Path)), Stamp: f.stamp().hash()}
}

// Unhashed returns the bytes that [Group.Hash] would read unless it finds them cached, and
// whether they are in a store.
func (g *Group) Unhashed() (bytes int64, remote bool) {
	for _, f := range g.unhashed(false) {
		bytes += max(f.Size, 1)
	}
	return bytes, g.cache != nil
}

// unhashed returns the files without a sum. Unless all is set, it leaves out files with an ETag if the
// remote data is large: hashing could double what a job fetches.
func (g *Group) unhashed(all bool) []*File {
	etagSuffices := !all && g.cache != nil && g.cache.cost.Load() > cmp.Or(g.CacheBytes, 1<<30)
	return slices.DeleteFunc(slices.Clone(g.included), func(f *File) bool { return f.sum.Load() != 0 || etagSuffices && f.opened.version != "" })
}

// Hash completes the identity. It is meant to run in the background.
func (g *Group) Hash(ctx context.Context) error { return g.hash(ctx, g.unhashed(false), true, nil) }

// FullFingerprint returns the suffix that makes a fingerprint cover every byte. If a file cannot be
// read, the suffix matches no readable data.
func (g *Group) FullFingerprint() string {
	if err := g.hash(g.ctx, g.unhashed(true), false, nil); err != nil {
		g.Logger.Warn("cannot take the fingerprint of a data set", "error", err)
		return fingerprint.All(0)
	}
	var all uint64
	for _, f := range g.included {
		all = stablehash.Hash(all, f.sum.Load())
	}
	return fingerprint.All(all)
}

// HashAll reads what FullFingerprint would, for a caller that has a context and wants the error.
func (g *Group) HashAll(ctx context.Context) error { return g.hash(ctx, g.unhashed(true), false, nil) }

// Verify makes sure that a compressed file has been read to its end once, checksums and all.
func (f *File) Verify(ctx context.Context) error {
	if f.Compression == "" || f.sum.Load() != 0 {
		return nil
	}
	return f.group.hash(ctx, []*File{f}, true, nil)
}

// In a set of more than manyFiles files, the sums of small files are not worth a cache entry each.
const manyFiles = 10_000

// hash computes the sums of files. If check is set, it is called for each file as its sum becomes known.
func (g *Group) hash(ctx context.Context, files []*File, background bool, check func(i int) error) error {
	return g.Run(ctx, Pass{
		Purpose: "hashing the data", Files: files, Background: background,
		Key: func(i int) string {
			if len(g.included) > manyFiles && files[i].Size < 4<<20 {
				return ""
			}
			return "sum " + string(files[i].Compression)
		},
		Read: func(ctx context.Context, i int, count func(int64)) ([]byte, error) {
			sum, err := files[i].readSum(ctx, count)
			return binary.LittleEndian.AppendUint64(nil, sum), err
		},
		Use: func(i int, result []byte) error {
			files[i].SetSum(binary.LittleEndian.Uint64(result))
			if check != nil {
				return check(i)
			}
			return nil
		},
	})
}

func (f *File) readSum(ctx context.Context, count func(int64)) (uint64, error) {
	content, err := f.Summing(ctx, count)
	if err != nil {
		return 0, err
	}
	defer content.Close()
	if content.marks != nil {
		f.Marker.MarkAll(ctx, content)
	}
	return content.Sum(ctx)
}

// A SummingReader gives a file's content, and hashes it on the way.
type SummingReader struct {
	io.Reader
	io.Closer
	hash *xxh3.Hasher
	size int64
	markList
	marks *diskcache.Entry // nil if the file gets none
}

// Summing returns the file's content, decompressed. It reports the stored bytes that it reads to count.
func (f *File) Summing(ctx context.Context, count func(int64)) (*SummingReader, error) {
	content, err := f.Content(ctx, f.Compression)
	if err != nil {
		return nil, err
	}
	r := &SummingReader{Closer: content, hash: xxh3.New(), size: f.Size, marks: f.marks(ctx)}
	if d, ok := content.(*decompressor); ok {
		if r.marks != nil {
			r.watch(d.gzip, f)
		}
		report, reported := count, int64(0)
		count = func(int64) {
			consumed := d.consumed()
			report(consumed - reported)
			reported = consumed
		}
	}
	r.Reader = io.TeeReader(Counting(content, count), r.hash)
	return r, nil
}

// Sum reads what is left, and so has the checksums of compressed data verified.
func (r *SummingReader) Sum(ctx context.Context) (uint64, error) {
	// Discard would bring a buffer of its own, which is too small.
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Reader, make([]byte, min(r.size+512, 1<<20)))
	if err == nil && r.encoded != nil {
		claim, _ := r.marks.TryClaim(ctx)
		defer claim.Release()
		claim.Store(ctx, r.encoded)
	}
	return max(r.hash.Sum64(), 1), err
}

// A ChangeError names a file that is not what it was, or may not be.
type ChangeError struct {
	file, text string
	// Unsure is set if the file had not been hashed, so that only its stamp is known to differ.
	Unsure bool
}

func (e *ChangeError) Error() string { return e.text }

// Compare returns a [*ChangeError] unless the files have the content that they had. It reads
// only those whose stamps have changed.
func (g *Group) Compare(ctx context.Context, saved []iterstate.File) error {
	var touched []*File
	var sums []uint64
	var unsure error
	for i, f := range g.included {
		was, is := saved[i], f.identity()
		// An ETag identifies the content even at another path.
		switch same := is.Stamp != 0 && is.Stamp == was.Stamp && (is.Place == was.Place || g.cache != nil); {
		case is.Sum != 0 && was.Sum != 0:
			if is.Sum != was.Sum {
				return f.differs()
			}
		case same:
			f.sum.CompareAndSwap(0, was.Sum)
		case was.Sum != 0:
			touched, sums = append(touched, f), append(sums, was.Sum)
		case unsure == nil:
			unsure = &ChangeError{f.Name, f.Name + " has been written or copied, and had not been read in full before, so nothing shows that it is the same", true}
		}
	}
	err := g.hash(ctx, touched, true, func(i int) error {
		if touched[i].sum.Load() != sums[i] {
			return touched[i].differs()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return unsure
}

func (f *File) differs() error {
	return &ChangeError{file: f.Name, text: f.Name + " has another content than it had"}
}

const (
	// If a local set has at most maxAlwaysChecked files, Unchanged checks all of them. Otherwise it
	// checks the files that have been read since the last check.
	maxAlwaysChecked = 4096
	statTimeout      = 10 * time.Second
)

// Unchanged returns an error if a file has been written since it was opened. What a store
// does not answer in time is left for the next call.
func (g *Group) Unchanged(ctx context.Context) error {
	statCtx, cancel := context.WithTimeout(ctx, statTimeout)
	defer cancel()
	all := g.cache == nil && len(g.included) <= maxAlwaysChecked
	return Each(len(g.included), func(i int) error {
		f := g.included[i]
		if !f.unchecked.Swap(false) && !all {
			return nil
		}
		now, err := g.stat(statCtx, f.Path)
		if err != nil { // A deleted file has not changed, and can still be read while it is open.
			f.unchecked.Store(true)
			return nil //nolint:nilerr // as the comment says
		}
		if err = f.checkStamp(ctx, now); err != nil {
			f.unchecked.Store(true)
		}
		return err
	})
}

func (f *File) checkStamp(ctx context.Context, now stamp) error {
	was := f.stamp()
	changed := fmt.Errorf("%s has been changed since it was opened, so some samples may be from each version of it", f.Name)
	switch {
	case now.size != was.size || now.version != was.version:
		return changed
	case now.ctime == was.ctime || now.ctime == "" || was.ctime == "":
		return nil
	}
	// Only ctime differs. A new link or mode explains that, but so does a write whose time was set back.
	if known := f.sum.Load(); known != 0 {
		f.mu.Lock()
		err := f.closeHandle() // The name may be another file's now.
		f.mu.Unlock()
		sum, readErr := f.readSum(ctx, func(int64) {})
		if err = errors.Join(err, readErr); err != nil {
			return err
		}
		if sum != known {
			return changed
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened.ctime = now.ctime
	return nil
}
