package catalog

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/internal/format/floatcodec"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

func TestCompressedBlocksKeepTheirOrderAroundTheRing(t *testing.T) {
	const ring = parallelBlocks * blockSize
	content := make([]byte, ring+2*blockSize+8)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for _, size := range []int{0, blockSize, ring - 4, ring, ring + 4, len(content)} {
		b, id := storage.FromAfero(simdisk.New(), "/"), ID{Step: 1, Attempt: 1}
		file, err := WriteFile(t.Context(), b, id, Draft{
			Name: "file", Compress: true, Layout: []floatcodec.Run{{Len: size, Width: 4}},
			Write: func(w io.Writer) error { _, err := w.Write(content[:size]); return err },
		})
		testutil.Must(t, err)
		testutil.Must(t, file.check())

		c := &Checkpoint{backend: b, dir: id.Dir(), files: map[string]File{file.Name: file}}
		got, err := c.ReadAll(t.Context(), file.Name)
		testutil.Must(t, err)
		testutil.Equal(t, bytes.Equal(got, content[:size]), true)
	}
}
