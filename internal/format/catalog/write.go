package catalog

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/floatcodec"
	"github.com/cairn/cairn/storage"
)

// A Draft is a data file that is yet to be written.
type Draft struct {
	Name  string
	Write func(io.Writer) error
	// Compress has the content encoded. Layout says where it holds floats.
	Compress bool
	Layout   []floatcodec.Run
	// Exclusive refuses to replace a file, which rank 0 may have committed
	// before this rank has heard so.
	Exclusive bool
}

// WriteFile durably stores one data file of a checkpoint and returns its entry
// for the manifest.
func WriteFile(ctx context.Context, b storage.Backend, id ID, d Draft) (File, error) {
	put := b.Put
	if d.Exclusive {
		put = b.Create
	}
	file := File{Name: d.Name, BlockSize: blockSize, Sums: []Sum{}}
	err := put(ctx, id.Path(d.Name), func(w io.Writer) (err error) {
		if !d.Compress {
			return file.sum(w, d.Write)
		}
		c := newCompressor(w, d.Layout)
		defer c.close()
		if err := file.sum(c, d.Write); err != nil {
			return err
		}
		file.Ends, err = c.finish()
		return err
	})
	return file, err
}

// sum passes on all that write writes, and notes its size and checksums.
func (f *File) sum(w io.Writer, write func(io.Writer) error) error {
	s := &checksumWriter{w: w, hash: xxh3.New(), file: f}
	buffered := bufio.NewWriterSize(s, 64<<10) // Large writes pass through uncopied.
	if err := write(buffered); err != nil {
		return err
	}
	err := buffered.Flush()
	if f.Size%blockSize != 0 {
		s.endBlock()
	}
	return err
}

type checksumWriter struct {
	w    io.Writer
	hash *xxh3.Hasher
	file *File
}

func (s *checksumWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		room := int(blockSize - s.file.Size%blockSize)
		part := p[written:min(len(p), written+room)]
		_, _ = s.hash.Write(part)
		var n int
		n, err = s.w.Write(part)
		written += n
		s.file.Size += int64(n)
		if n == room {
			s.endBlock()
		}
	}
	return written, err
}

func (s *checksumWriter) endBlock() {
	s.file.Sums = append(s.file.Sums, Sum(s.hash.Sum64()))
	s.hash.Reset()
}

// CloneFile gives a checkpoint a file of an earlier checkpoint under a new name, and
// reads it back: damage must not be passed on.
func CloneFile(ctx context.Context, b storage.Backend, from ID, f File, to ID, name string) (File, error) {
	cloner, ok := b.(storage.Cloner)
	if !ok {
		return f, errors.ErrUnsupported
	}
	err := cloner.Clone(ctx, from.Path(f.Name), to.Path(name))
	f.Name = name
	if err == nil {
		c := &Checkpoint{backend: b, dir: to.Dir(), files: map[string]File{name: f}}
		err = c.VerifyFile(ctx, name)
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, fs.ErrExist) {
		err = errors.Join(err, b.Delete(ctx, to.Path(name)))
	}
	return f, err
}
