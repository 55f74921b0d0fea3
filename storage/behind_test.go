package storage

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestWritesAcrossTheStepsOfWritingBehind(t *testing.T) {
	want, path := make([]byte, 3*writeBehind+7), filepath.Join(t.TempDir(), "large")
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	testutil.Must(t, WriteFile(path, func(w io.Writer) error {
		for _, part := range [][]byte{want[:5], {}, want[5 : 2*writeBehind+9], want[2*writeBehind+9:]} {
			n, err := w.Write(part)
			testutil.Must(t, err)
			testutil.Equal(t, n, len(part))
		}
		return nil
	}))
	got, err := os.ReadFile(path)
	testutil.Must(t, err)
	testutil.Equal(t, bytes.Equal(got, want), true)
}
