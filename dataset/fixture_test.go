package dataset_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) {
	// No test is to leave an index in the user's own cache.
	_ = os.Setenv("CAIRN_CACHE_DIR", os.DevNull)
	testutil.Main(m, map[string]func([]string) error{"shards": readManyShards, "rank": readAsRank})
}

// files holds the content of files by their paths.
type files map[string]string

func (f files) writeTo(t testing.TB, fsys afero.Fs, dir string) {
	t.Helper()
	for name, content := range f {
		path := filepath.Join(dir, name)
		testutil.Must(t, fsys.MkdirAll(filepath.Dir(path), 0o777))
		testutil.Must(t, afero.WriteFile(fsys, path, []byte(content), 0o666))
	}
}

// inMemory returns options that find the files.
func (f files) inMemory(t testing.TB) dataset.Options {
	fsys := afero.NewMemMapFs()
	f.writeTo(t, fsys, "")
	return dataset.Options{FS: fsys, Logger: testutil.Quiet}
}

func encode[T any](values ...T) string {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return string(data)
}

func gzipped(content string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(w, content)
	_ = w.Close()
	return out.String()
}

var zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))

func zstded(content string) string { return string(zstdEncoder.EncodeAll([]byte(content), nil)) }

func asUTF16(order binary.ByteOrder, text string) string {
	data, _ := binary.Append(nil, order, utf16.Encode([]rune(text)))
	return string(data)
}

// tarOf takes the names and the contents of members in turn.
func tarOf(members ...string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i := 0; i < len(members); i += 2 {
		h := &tar.Header{Name: members[i], Size: int64(len(members[i+1])), Typeflag: tar.TypeReg}
		if strings.HasSuffix(h.Name, "/") {
			h.Typeflag = tar.TypeDir
		}
		_ = w.WriteHeader(h)
		_, _ = io.WriteString(w, members[i+1])
	}
	_ = w.Close()
	return out.String()
}

func tfRecordOf(payload string) string {
	summed := func(data string) string {
		sum := crc32.Checksum([]byte(data), crc32.MakeTable(crc32.Castagnoli))
		return data + encode((sum>>15|sum<<17)+0xa282ead8)
	}
	return summed(encode(uint64(len(payload)))) + summed(payload)
}

func npyOf(descr, shape, data string) string {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }\n", descr, shape)
	return "\x93NUMPY\x01\x00" + encode(uint16(len(header))) + header + data
}

func llmcOf(magic, version, count int32, data string) string {
	return encode(append([]int32{magic, version, count}, make([]int32, 253)...)...) + data
}

// megatronOf returns the index of uint16 sequences.
func megatronOf(lengths []int32, boundaries ...int64) string {
	offsets := make([]int64, len(lengths))
	for i := 1; i < len(lengths); i++ {
		offsets[i] = offsets[i-1] + 2*int64(lengths[i-1])
	}
	return "MMIDIDX\x00\x00" + encode[uint64](1) + "\x08" + encode(int64(len(lengths)), int64(len(boundaries))) +
		encode(lengths...) + encode(offsets...) + encode(boundaries...)
}

// mdsOf returns an MDS folder whose samples have a number and its text.
func mdsOf(compress func(string) string, shards ...[]int) files {
	all := make(files)
	var entries []string
	for i, numbers := range shards {
		offsets, samples := []uint32{uint32(4*len(numbers) + 10)}, new(strings.Builder)
		for _, n := range numbers {
			samples.WriteString(encode(uint32(len(strconv.Itoa(n)))) + encode(int64(n)) + strconv.Itoa(n))
			offsets = append(offsets, offsets[0]+uint32(samples.Len()))
		}
		name, raw, zip := fmt.Sprintf("shard.%d.mds", i), encode(uint32(len(numbers)))+encode(offsets...)+"{}"+samples.String(), "null"
		if compress == nil {
			all["d/"+name] = raw
		} else {
			all["d/"+name+".z"] = compress(raw)
			zip = fmt.Sprintf(`{"basename": "%s.z", "bytes": %d}`, name, len(compress(raw)))
		}
		entries = append(entries, fmt.Sprintf(`{"format": "mds", "samples": %d, "column_names": ["n", "text"], "column_encodings": ["int", "str"],
			"column_sizes": [8, null], "raw_data": {"basename": %q, "bytes": %d}, "zip_data": %s}`, len(numbers), name, len(raw), zip))
	}
	all["d/index.json"] = `{"version": 2, "shards": [` + strings.Join(entries, ",") + `]}`
	return all
}

// A numbered is a set whose samples have been turned into the numbers that they hold.
type numbered struct {
	loader.Source[int]
	io.Closer
	fingerprint string
}

func numbering[T any](number func(T) (int, error)) func(*dataset.Set[T], error) (numbered, error) {
	return func(s *dataset.Set[T], err error) (numbered, error) {
		if err != nil {
			return numbered{}, err
		}
		return numbered{loader.Map(loader.From(s), func(_ loader.Sample, v T) (int, error) { return number(v) }), s, s.Fingerprint()}, nil
	}
}

// A format writes shards of numbers into the folder d, and opens them.
type format struct {
	name  string
	write func(shards ...[]int) files
	open  func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error)
	// compressible is set if its files can be read as gzip or zstd.
	compressible bool
}

func fileForEach(extension string, content func(numbers []int) string) func(...[]int) files {
	return func(shards ...[]int) files {
		all := make(files)
		for i, numbers := range shards {
			all[fmt.Sprintf("d/%05d%s", i, extension)] = content(numbers)
		}
		return all
	}
}

func joined(before string, record func(n int) string) func([]int) string {
	return func(numbers []int) string {
		text := []string{before}
		for _, n := range numbers {
			text = append(text, record(n))
		}
		return strings.Join(text, "")
	}
}

var (
	pairs       = joined("", func(n int) string { return encode(uint16(n), 9999) })
	firstTokens = numbering(func(tokens []int32) (int, error) {
		if len(tokens) != 2 || tokens[1] != 9999 {
			return 0, fmt.Errorf("got the tokens %v", tokens)
		}
		return int(tokens[0]), nil
	})
)

func openWindows(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
	return firstTokens(dataset.TokensContext(ctx, pattern, dataset.TokenOptions{SeqLen: 2, NoTarget: true, Options: opts}))
}

func openMDS(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
	return numbering(func(sample map[string]dataset.MDSField) (int, error) {
		n, _, err := dataset.MDSNumbers[int](sample["n"])
		if err != nil || strconv.Itoa(n[0]) != string(sample["text"].Data) {
			return 0, errors.Join(err, fmt.Errorf("got the sample %q", sample))
		}
		return n[0], nil
	})(dataset.MDS(ctx, pattern, dataset.MDSOptions{Options: opts}))
}

func openJSON(field string) func(context.Context, string, dataset.Options) (numbered, error) {
	type row struct{ N int }
	return func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
		return numbering(func(r row) (int, error) { return r.N, nil })(dataset.JSONLines[row](ctx, pattern, dataset.JSONOptions{Field: field, Options: opts}))
	}
}

var formats = []format{
	{
		"lines", fileForEach(".txt", joined("", func(n int) string { return fmt.Sprintln(n) })),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return numbering(strconv.Atoi)(dataset.Lines(ctx, pattern, dataset.LineOptions{Options: opts}))
		}, true,
	},
	{
		"jsonl", fileForEach(".jsonl", joined("", func(n int) string { return fmt.Sprintf("{\"n\": %d}\n", n) })),
		openJSON(""), true,
	},
	{
		"csv", fileForEach(".csv", joined("text,n\n", func(n int) string { return fmt.Sprintf("\"a\nb\",%d\n", n) })),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return numbering(func(r map[string]string) (int, error) { return strconv.Atoi(r["n"]) })(dataset.CSV(ctx, pattern, dataset.CSVOptions{Options: opts}))
		}, true,
	},
	{
		"webdataset", fileForEach(".tar", func(numbers []int) string {
			var members []string
			for _, n := range numbers {
				members = append(members, fmt.Sprint(n, ".txt"), "text", fmt.Sprint(n, ".cls"), fmt.Sprint(n))
			}
			return tarOf(members...)
		}),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return numbering(func(s dataset.WebSample) (int, error) { return strconv.Atoi(string(s.Fields["cls"])) })(dataset.WebDataset(ctx, pattern, dataset.WebDatasetOptions{Options: opts}))
		}, true,
	},
	{
		"tfrecord", fileForEach(".tfrecord", joined("", func(n int) string { return tfRecordOf(strconv.Itoa(n)) })),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return numbering(func(b []byte) (int, error) { return strconv.Atoi(string(b)) })(dataset.TFRecord(ctx, pattern, dataset.TFRecordOptions{Options: opts}))
		}, true,
	},
	{"mds", func(shards ...[]int) files { return mdsOf(nil, shards...) }, openMDS, false},
	{"mds of zstd", func(shards ...[]int) files { return mdsOf(zstded, shards...) }, openMDS, false},
	{"bare tokens", fileForEach(".bin", pairs), openWindows, false},
	{"llm.c", fileForEach(".bin", func(ns []int) string { return llmcOf(20240520, 1, int32(2*len(ns)), pairs(ns)) }), openWindows, false},
	{"npy", fileForEach(".npy", func(ns []int) string { return npyOf("<u2", fmt.Sprint(2*len(ns), ","), pairs(ns)) }), openWindows, false},
	{
		"documents", fileForEach(".bin", pairs),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return firstTokens(dataset.Documents(ctx, pattern, dataset.DocumentOptions{EndToken: new(9999), Options: opts}))
		}, false,
	},
	{
		"megatron", func(shards ...[]int) files {
			all := fileForEach(".bin", pairs)(shards...)
			for i, numbers := range shards {
				var lengths []int32
				boundaries := []int64{0}
				for range numbers {
					lengths = append(lengths, 1, 1)
					boundaries = append(boundaries, int64(len(lengths)))
				}
				all[fmt.Sprintf("d/%05d.idx", i)] = megatronOf(lengths, boundaries...)
			}
			return all
		},
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return firstTokens(dataset.Documents(ctx, pattern, dataset.DocumentOptions{Options: opts}))
		}, false,
	},
}

// laterFormats are those that the first release did not read.
var laterFormats = []format{
	{"json array", fileForEach(".json", arrayOf), openJSON(""), true},
	{"json field", fileForEach(".json", func(ns []int) string { return `{"data": ` + arrayOf(ns) + "}" }), openJSON("data"), true},
	{"npy of rows", fileForEach(".npy", rowsOfPairs), openWindows, false},
	{
		"numpy", fileForEach(".npy", rowsOfPairs),
		func(ctx context.Context, pattern string, opts dataset.Options) (numbered, error) {
			return numbering(func(row []int) (int, error) { return row[0], nil })(dataset.NumPy[int](ctx, pattern, dataset.NumPyOptions{Options: opts}))
		}, false,
	},
}

func arrayOf(ns []int) string {
	return strings.TrimSuffix(joined("[", func(n int) string { return fmt.Sprintf(`{"n": %d},`, n) })(ns), ",") + "]"
}

func rowsOfPairs(ns []int) string { return npyOf("<u2", fmt.Sprint(len(ns), ", 2"), pairs(ns)) }

func formatNamed(name string) format {
	for _, f := range slices.Concat(formats, laterFormats) {
		if f.name == name {
			return f
		}
	}
	panic("no format " + name)
}

// compressed returns the format with its files compressed, under their old names.
func (f format) compressed(name string, compress func(string) string) format {
	write := f.write
	f.name, f.write = f.name+" in "+name, func(shards ...[]int) files {
		all := write(shards...)
		for path, content := range all {
			all[path] = compress(content)
		}
		return all
	}
	return f
}

// everyFormat also has the compressed ones.
func everyFormat() (all []format) {
	for _, f := range slices.Concat(formats, laterFormats) {
		if all = append(all, f); f.compressible {
			all = append(all, f.compressed("gzip", gzipped), f.compressed("zstd", zstded))
		}
	}
	return all
}

// inShards returns the numbers from 1 on, so many in each shard.
func inShards(sizes ...int) (shards [][]int, all []int) {
	for _, size := range sizes {
		from := len(all)
		for range size {
			all = append(all, len(all)+1)
		}
		shards = append(shards, all[from:])
	}
	return shards, all
}

// drain returns the samples of a source, in the order of its files.
func drain[T any](ctx context.Context, src loader.Source[T]) (samples []T, err error) {
	l, err := loader.New(src, loader.Options{Batch: 64, Lanes: 1})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	for b, err := range l.All(ctx) {
		if err != nil {
			return samples, err
		}
		samples = append(samples, b.Data...)
	}
	return samples, nil
}

// read opens a pattern and returns all of its numbers.
func (f format) read(ctx context.Context, pattern string, opts dataset.Options) ([]int, error) {
	s, err := f.open(ctx, pattern, opts)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return drain(ctx, s.Source)
}

// readAll takes the results of opening a set, and returns all of its samples.
func readAll[T any](s *dataset.Set[T], err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return drain(context.Background(), loader.From(s))
}
