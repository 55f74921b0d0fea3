package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/cairn/cairn/internal/testutil"
)

// writeSynced writes a file that stays in the page cache, and costs no later trial a write.
func writeSynced(b *testing.B, name string, write func(*bufio.Writer) error) (path string) {
	path = filepath.Join(b.TempDir(), name)
	f, err := os.Create(path)
	testutil.Must(b, err)
	w := bufio.NewWriterSize(f, 1<<20)
	testutil.Must(b, errors.Join(write(w), w.Flush(), f.Sync(), f.Close()))
	return path
}

func tokenFile(b *testing.B, size int64) string {
	return writeSynced(b, "tokens.bin", func(w *bufio.Writer) error {
		_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), size)
		return err
	})
}

func writeLines(w io.Writer, lines int) (err error) {
	const letters = "abcdefghijklmnopqrstuvwxyz     "
	r := rand.New(rand.NewPCG(1, 2))
	for i := 0; i < lines && err == nil; i++ {
		text := make([]byte, 400+r.IntN(101))
		for k := range text {
			text[k] = letters[r.IntN(len(letters))]
		}
		err = json.NewEncoder(w).Encode(line{i, "synthetic", string(text)})
	}
	return err
}

func jsonFile(b *testing.B, lines int) string {
	return writeSynced(b, "text.jsonl", func(w *bufio.Writer) error { return writeLines(w, lines) })
}

// writeGzipLines writes one gzip member of about that size.
func writeGzipLines(w io.Writer, size int) (lines int, err error) {
	const some, packedLine = 10_000, 300
	var text bytes.Buffer
	z, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	for err = errors.Join(err, writeLines(&text, some)); lines*packedLine < size && err == nil; lines += some {
		_, err = z.Write(text.Bytes())
	}
	return lines, errors.Join(err, z.Close())
}
