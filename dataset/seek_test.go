package dataset_test

import (
	"compress/gzip"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// inMembers returns gzip data in so many members, with hundreds of blocks.
func inMembers(members int) func(string) string {
	return func(content string) string {
		var out strings.Builder
		for member := range slices.Chunk([]byte(content), len(content)/members+1) {
			z, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
			z.Extra = make([]byte, 65_000/members) // Only files above 64 KiB have results in the cache.
			for block := range slices.Chunk(member, len(content)/300) {
				_, _ = z.Write(block)
				_ = z.Flush()
			}
			_ = z.Close()
		}
		return out.String()
	}
}

func TestAResumeSeeksInGzip(t *testing.T) {
	testutil.Slow(t)
	defer func(old int64) { datafile.SeekEvery = old }(datafile.SeekEvery)
	datafile.SeekEvery = 1 << 10
	shards, all := inShards(2000)
	wide := formatNamed("csv").compressed("UTF-16", func(text string) string { return asUTF16(binary.LittleEndian, "\ufeff"+text) })
	for _, f := range slices.Concat(formats, laterFormats, []format{wide}) {
		for _, members := range []int{1, 3, 100} {
			if !f.compressible {
				continue
			}
			content := f.compressed("gzip", inMembers(members)).write(shards...)
			opts := content.inMemory(t)
			opts.Stream, opts.CacheDir = members == 3, t.TempDir()
			s, err := f.open(t.Context(), "d", opts)
			testutil.Must(t, err)
			defer s.Close()
			var states []iterstate.State
			for at := 0; at < len(all); at += 500 {
				var got []int
				got, states = launch(t, s.Source, loader.Options{Batch: 1, World: 1}, states, 500)
				testutil.Equal(t, got, all[at:at+500])
				// What lies behind is not read again.
				for name := range content {
					file, err := opts.FS.OpenFile(name, os.O_WRONLY, 0)
					testutil.Must(t, err)
					_, err = file.WriteAt([]byte("gone"), 0)
					testutil.Must(t, err)
				}
			}
		}
	}
}
