package bench

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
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

func tokenFile(b *testing.B, size int64) (string, loader.Dataset[[]int32]) {
	path := writeSynced(b, "tokens.bin", func(w *bufio.Writer) error {
		_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), size)
		return err
	})
	tokens, err := dataset.Tokens(path, dataset.TokenOptions{SeqLen: seqLen})
	testutil.Must(b, err)
	b.Cleanup(func() { testutil.Must(b, tokens.Close()) })
	return path, tokens
}

type line struct {
	ID     int    `json:"id"`
	Source string `json:"source"`
	Text   string `json:"text"`
}

func jsonFile(b *testing.B, lines int) (string, loader.Dataset[line]) {
	const letters = "abcdefghijklmnopqrstuvwxyz     "
	r := rand.New(rand.NewPCG(1, 2))
	path := writeSynced(b, "text.jsonl", func(w *bufio.Writer) (err error) {
		for i := 0; i < lines && err == nil; i++ {
			text := make([]byte, 400+r.IntN(101))
			for k := range text {
				text[k] = letters[r.IntN(len(letters))]
			}
			err = json.NewEncoder(w).Encode(line{i, "synthetic", string(text)})
		}
		return err
	})
	var opts dataset.JSONOptions
	opts.CacheDir = b.TempDir()
	set, err := dataset.JSONLines[line](b.Context(), path, opts)
	testutil.Must(b, err)
	b.Cleanup(func() { testutil.Must(b, set.Close()) })
	return path, set
}
