package dataset_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// storedInGzip has the same bytes whichever version of a compressor is linked.
func storedInGzip(content string) string {
	size := uint16(len(content))
	return "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff\x01" + encode(size, ^size) + content + encode(crc32.ChecksumIEEE([]byte(content)), uint32(size))
}

func describeSet[T any](t *testing.T) func(*dataset.Set[T], error) string {
	return func(s *dataset.Set[T], err error) string {
		samples, err := readAll(s, err)
		testutil.Must(t, err)
		return fmt.Sprintf("%s\n\t%+q", s.DatasetInfo().Fingerprint, any(samples))
	}
}

// The first release wrote the golden file, and runs that it stored depend on it.
func TestTextIsReadAsTheFirstReleaseReadIt(t *testing.T) {
	texts := files{
		"lines.txt":  "one\n\n " + awkward + " \uFFFD\nlast",
		"rows.jsonl": `{"text": "` + awkward + `"}` + "\n\n" + `{"text": "b"}` + "\n",
		"title.csv":  "Sales in March,\n,\ntext,note\n\"a\n\"\"b\"\", c\" ,5\" nail\n" + awkward + ",z\n",
		"above.csv":  "Sales, March, 2026\nitem, n\n\"desk, oak\", 1\n\"lamp\", 2\nsofa, 3\n",
		"quotes.tsv": "text\tlabel\n\"Yes\"\t1\n\"a\nb\"\t0\nsaid \"no\"\t0\n",
	}
	ways := map[string]func(string) string{
		"UTF-8":    func(s string) string { return s },
		"CR":       strings.NewReplacer("\n", "\r").Replace,
		"CR CR LF": strings.NewReplacer("\n", "\r\r\n").Replace,
		"UTF-16LE": func(s string) string {
			return asUTF16(binary.LittleEndian, "\uFEFF"+strings.ReplaceAll(s, "\n", "\r\n"))
		},
		"UTF-16BE": func(s string) string { return asUTF16(binary.BigEndian, "\uFEFF"+s) },
	}
	var got strings.Builder
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		for _, way := range slices.Sorted(maps.Keys(ways)) {
			saved := ways[way](texts[name])
			for i, content := range []string{saved, storedInGzip(saved)} {
				name := name + []string{"", ".gz"}[i]
				ctx, opts := t.Context(), files{name: content}.inMemory(t)
				var set string
				switch {
				case strings.Contains(name, ".txt"):
					set = describeSet[string](t)(dataset.Lines(ctx, name, dataset.LineOptions{Options: opts}))
				case strings.Contains(name, ".jsonl"):
					set = describeSet[map[string]string](t)(dataset.JSONLines[map[string]string](ctx, name, dataset.JSONOptions{Options: opts}))
				default:
					set = describeSet[map[string]string](t)(dataset.CSV(ctx, name, dataset.CSVOptions{Options: opts}))
				}
				fmt.Fprintf(&got, "%s in %s: %s\n", name, way, set)
			}
		}
	}
	testutil.Golden(t, "order/text.txt", got.String())
}
