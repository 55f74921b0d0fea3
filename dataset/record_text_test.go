package dataset_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// waysToSave change a file, but none of its samples.
var waysToSave = map[string]func(string) string{
	"clean":           func(s string) string { return s },
	"byte-order mark": func(s string) string { return "\uFEFF" + s },
	"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	"CR":              func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
	"blank lines":     func(s string) string { return "\n \n" + strings.Replace(s, "\n", "\n\t\r\n", 1) + "\n\n\x1a" },
	"no last break":   func(s string) string { return strings.TrimSuffix(s, "\n") },
	"UTF-16": func(s string) string {
		return asUTF16(binary.LittleEndian, "\uFEFF"+strings.ReplaceAll(s, "\n", "\r\n"))
	},
	"UTF-16, big": func(s string) string { return asUTF16(binary.BigEndian, "\uFEFF"+s) },
}

// inEveryWay reads a text however it is saved: indexed in parts of any size, and as
// streams of several members or frames.
func inEveryWay[T any](t *testing.T, text string, want []T, open func(dataset.Options) (*dataset.Set[T], error)) {
	for name, save := range waysToSave {
		t.Run(name, func(t *testing.T) {
			saved := save(text)
			halves := func(compress func(string) string) string { return compress(saved[:7]) + compress(saved[7:]) }
			for i, content := range []string{saved, saved, saved, saved, halves(gzipped), halves(zstded)} {
				dataset.SetPartSize(t, int64(1+i*i*3))
				got, err := readAll(open(files{"d/Où est ça.TXT": content}.inMemory(t)))
				testutil.Must(t, err)
				testutil.Equal(t, got, want)
			}
		})
	}
}

// The first two have the bytes of a line break and a quotation mark in UTF-16.
const awkward = "\u0a0a\u2222é😀"

func TestLinesAsPeopleSaveThem(t *testing.T) {
	want := []string{"the first line", " indented ", awkward, "last"}
	inEveryWay(t, strings.Join(want, "\n")+"\n", want, func(opts dataset.Options) (*dataset.Set[string], error) {
		return dataset.Lines(t.Context(), "d", dataset.LineOptions{Options: opts})
	})
}

func TestJSONLinesAsPeopleSaveThem(t *testing.T) {
	type row struct{ Text string }
	inEveryWay(t, `{"text": "a\nb"}`+"\n"+`{"text": "`+awkward+`"}`+"\n\uFEFF"+`{"text": "", "more": 1}`+"\n", []row{{"a\nb"}, {awkward}, {""}},
		func(opts dataset.Options) (*dataset.Set[row], error) {
			return dataset.JSONLines[row](t.Context(), "d/*", dataset.JSONOptions{Options: opts})
		})
}

func TestLinesLongerThanAnyBuffer(t *testing.T) {
	want := []string{"a", strings.Repeat("é😀", 200_000), "b"}
	for _, content := range []string{strings.Join(want, "\n"), waysToSave["UTF-16"](strings.Join(want, "\n"))} {
		for _, content := range []string{content, gzipped(content)} {
			dataset.SetPartSize(t, 300_000)
			got, err := readAll(dataset.Lines(t.Context(), "a", dataset.LineOptions{Options: files{"a": content}.inMemory(t)}))
			testutil.Must(t, err)
			testutil.Equal(t, got, want)
		}
	}
}

func TestLineOptions(t *testing.T) {
	got, err := readAll(dataset.Lines(t.Context(), "a", dataset.LineOptions{
		KeepBlank: true, Encoding: dataset.Windows1252, Options: files{"a": "caf\xe9\r\n\r\n \n\x80\n"}.inMemory(t),
	}))
	testutil.Must(t, err)
	testutil.Equal(t, got, []string{"café", "", " ", "€"})
}

func TestUTF16WithoutAMarkNeedsItsEncoding(t *testing.T) {
	for _, want := range [][]string{{"a"}, {"one \uFFFD", awkward, "three"}} {
		opts := dataset.LineOptions{Options: files{"a": asUTF16(binary.BigEndian, strings.Join(want, "\n"))}.inMemory(t)}
		_, err := dataset.Lines(t.Context(), "a", opts)
		testutil.WantError(t, err, "set Encoding to utf-16le, utf-16be")
		opts.Encoding = dataset.UTF16BE
		got, err := readAll(dataset.Lines(t.Context(), "a", opts))
		testutil.Must(t, err)
		testutil.Equal(t, got, want)
	}
}

func TestInvalidUTF16FailsOnlyItsOwnLine(t *testing.T) {
	for _, bad := range []string{"\x00\xd8", "\x00\xdc", "\x00\xdc\x00\xdc", "\x00\xd8\x00\xd8"} {
		content := asUTF16(binary.LittleEndian, "\uFEFF\uFFFD\n😀") + bad + asUTF16(binary.LittleEndian, "\nlast")
		s, err := dataset.Lines(t.Context(), "a", dataset.LineOptions{Options: files{"a": content}.inMemory(t)})
		testutil.Must(t, err)
		defer s.Close()
		_, err = s.Get(t.Context(), 1)
		testutil.WantError(t, err, "line 2: it is not valid UTF-16")
		last, err := s.Get(t.Context(), 2)
		testutil.Must(t, err)
		testutil.Equal(t, last, "last")
	}
}
