package dataset_test

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// open writes files into a new folder and opens a pattern within it.
func open(t *testing.T, files map[string]string, pattern string, opts dataset.TokenOptions) (*dataset.Set[[]int32], error) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		testutil.Must(t, os.WriteFile(name, []byte(content), 0o666))
	}
	s, err := dataset.Tokens(pattern, opts)
	if err == nil {
		t.Cleanup(func() { testutil.Must(t, s.Close()) })
	}
	return s, err
}

func all(t *testing.T, s *dataset.Set[[]int32]) (samples [][]int32) {
	for i := range s.Len() {
		sample, err := s.Get(t.Context(), i)
		testutil.Must(t, err)
		samples = append(samples, sample)
	}
	return samples
}

func TestWindows(t *testing.T) {
	for _, c := range []struct {
		files   map[string]string
		pattern string
		kind    dataset.TokenType
		want    [][]int32
	}{
		{map[string]string{"[a] b.TXT": "abé!"}, "[a] b.TXT", "", [][]int32{{'a', 'b', 0xc3}, {0xc3, 0xa9, '!'}}},
		{map[string]string{"a": encode[uint32](1, 100_000, 3)}, "a", dataset.Uint32, [][]int32{{1, 100_000, 3}}},
		{
			map[string]string{"0.bin": encode[uint16](1, 2, 3, 4), "1.bin": encode[uint16](5), "2.bin": encode[uint16](6, 7, 8, 9, 65535)},
			"*.bin", "",
			[][]int32{{1, 2, 3}, {6, 7, 8}, {8, 9, 65535}},
		},
	} {
		s, err := open(t, c.files, c.pattern, dataset.TokenOptions{SeqLen: 2, Type: c.kind})
		testutil.Must(t, err)
		testutil.Equal(t, all(t, s), c.want)
	}
}

func TestRefusals(t *testing.T) {
	_, err := open(t, nil, "no-*.bin", dataset.TokenOptions{SeqLen: 2})
	testutil.WantIs(t, err, fs.ErrNotExist)
	testutil.WantError(t, err, "no-*.bin")
	_, err = open(t, nil, ".", dataset.TokenOptions{SeqLen: 2})
	testutil.WantError(t, err, "has no .bin or")
	_, err = open(t, map[string]string{"a.bin": "1234"}, "a.bin", dataset.TokenOptions{})
	testutil.WantError(t, err, "SeqLen is 0")

	for name, kind := range map[string]dataset.TokenType{"a.txt.gz": dataset.Bytes, "a.bin.gz": dataset.Uint16} {
		_, err = open(t, map[string]string{name: gzipped("text")}, ".", dataset.TokenOptions{SeqLen: 2, Type: kind})
		testutil.WantError(t, err, name+" is gzip data")
	}

	for want, files := range map[string]map[string]string{
		"b.txt is empty":                      {"a.txt": "text", "b.txt": ""},
		"a.txt has 2 tokens, too few":         {"a.txt": "ab"},
		"a.bin has 7 bytes":                   {"a.bin": "1234567"},
		"a.dat: it has no header":             {"a.dat": "12345678"},
		"a.bin holds uint16, but b.txt holds": {"a.bin": "12345678", "b.txt": "text"},
		"a.txt: it looks like gzip":           {"a.txt": "\x1f\x8b\x08 and so on"},
		"a.bin: it is cut off":                {"a.bin": encode[uint32](20240520, 1, 0)},
		"a.bin: it looks like int64":          {"a.bin": strings.Repeat(encode[int64](11, 128_000), 20)},
		"a.bin: it looks like uint32":         {"a.bin": strings.Repeat(encode[uint32](11, 128_000), 20)},
	} {
		_, err := open(t, files, "*", dataset.TokenOptions{SeqLen: 2})
		testutil.WantError(t, err, want)
	}
}

func TestFaultsWhileReading(t *testing.T) {
	s, err := open(t, map[string]string{"a": encode[uint32](1, 2, 3, 1<<31, 5)}, "a", dataset.TokenOptions{SeqLen: 2, Type: dataset.Uint32})
	testutil.Must(t, err)
	_, err = s.Get(t.Context(), 1)
	testutil.WantError(t, err, "a: at offset 8", "4 bytes further on does not fit")
	_, err = s.Get(t.Context(), 2)
	testutil.WantError(t, err, "no sample 2")
	testutil.Must(t, os.Truncate("a", 4))
	_, err = s.Get(t.Context(), 0)
	testutil.WantError(t, err, "a has shrunk from 20 bytes")
}

func TestFingerprintFollowsContentNotPaths(t *testing.T) {
	fingerprint := func(name, text string) string {
		s, err := open(t, map[string]string{name: text}, name, dataset.TokenOptions{SeqLen: 4})
		testutil.Must(t, err)
		return s.Fingerprint()
	}
	small, large := strings.Repeat("0123456789", 20_001), strings.Repeat("0123456789", 1_000_001)
	golden := testutil.Testdata(t, ".")
	got := fingerprint("a.txt", small) + "\n" + fingerprint("a.txt", large) + "\n"
	testutil.Equal(t, fingerprint("moved.txt", small), fingerprint("a.txt", small))
	for text, offsets := range map[string][]int{small: {0, 65_536, 150_000, len(small) - 1}, large: {0, len(large) - 1}} {
		for _, i := range offsets {
			if fingerprint("a.txt", text[:i]+"x"+text[i+1:]) == fingerprint("a.txt", text) {
				t.Errorf("a change at byte %d of %d went unnoticed", i, len(text))
			}
		}
	}
	t.Chdir(golden)
	testutil.Golden(t, "order/tokens.txt", got)
}

func TestAPaddedBatchIsNotReused(t *testing.T) {
	s, err := open(t, map[string]string{"a.txt": "abcdefghij"}, "a.txt", dataset.TokenOptions{SeqLen: 1})
	testutil.Must(t, err)
	l, err := loader.New(loader.From(s), loader.Options{Batch: 2, Tail: loader.PadTail})
	testutil.Must(t, err)
	defer l.Close()
	for range 2 { // The padded batch of the first pass holds one slice twice.
		var got []string
		for b, err := range l.All(t.Context()) {
			testutil.Must(t, err)
			got = append(got, string(loader.Flat(b)))
			b.Release()
		}
		testutil.Equal(t, strings.Join(got, " "), "abbc cdde effg ghhi ijij")
		testutil.Must(t, l.Reset())
	}
}
