package dataset_test

import (
	"compress/zlib"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestWebDatasetGroupsAdjacentMembers(t *testing.T) {
	long := strings.Repeat("folder/", 30)
	content := tarOf(
		"a.b/", "", "a.b/1.JPG", "x", "a.b/._1.JPG", "resource fork", "README", "no extension", "a.b/1.seg.png", "",
		long+"é.txt", "y", "a.b/1.txt", "z", "LICENSE", "last",
	) + strings.Repeat("\x00", 4096) + tarOf("a.b/1.txt", "of a second archive")
	want := []dataset.WebSample{
		{Key: "a.b/1", Fields: map[string][]byte{"jpg": []byte("x"), "seg.png": {}}},
		{Key: long + "é", Fields: map[string][]byte{"txt": []byte("y")}},
		{Key: "a.b/1", Fields: map[string][]byte{"txt": []byte("z")}},
		{Key: "a.b/1", Fields: map[string][]byte{"txt": []byte("of a second archive")}},
	}
	for _, content := range []string{content, gzipped(content)} {
		got, err := readAll(dataset.WebDataset(t.Context(), "a", dataset.WebDatasetOptions{Options: files{"a": content}.inMemory(t)}))
		testutil.Must(t, err)
		testutil.Equal(t, got, want)
	}
}

func TestWebDatasetMetadataIsNoSampleUnlessAskedFor(t *testing.T) {
	content := tarOf("__index__", "no extension", "1.txt", "a", "__meta__/stats.json", "{}", "1.cls", "b", "__a.b__", "", "d/__e__/2.txt", "c")
	for _, content := range []string{content, gzipped(content)} {
		keys := func(meta dataset.Metadata) (keys []string, fingerprint string, err error) {
			s, err := dataset.WebDataset(t.Context(), "a", dataset.WebDatasetOptions{Metadata: meta, Options: files{"a": content}.inMemory(t)})
			samples, err := readAll(s, err)
			if err != nil {
				return nil, "", err
			}
			for _, sample := range samples {
				keys = append(keys, sample.Key)
			}
			return keys, s.Fingerprint(), nil
		}
		_, _, err := keys("")
		testutil.WantError(t, err, `"__meta__/stats.json"`, "set Metadata")
		got, fingerprint, err := keys(dataset.SkipMetadata)
		testutil.Must(t, err)
		testutil.Equal(t, got, []string{"1", "d/__e__/2"})
		testutil.WantText(t, fingerprint, "webdataset, metadata=skip, files=1")
		got, fingerprint, err = keys(dataset.KeepMetadata)
		testutil.Must(t, err)
		testutil.Equal(t, got, []string{"1", "__meta__/stats", "1", "__a", "d/__e__/2"})
		testutil.WantText(t, fingerprint, "webdataset, files=1")
	}
}

func TestOtherFilesOfLLMCAreRefusedByName(t *testing.T) {
	for magic, name := range map[int32]string{
		20240326: "model", 20240803: "model", 20240327: "debug state", 20240328: "tokenizer",
		20240522: "multiple-choice evaluation", 20240527: "optimizer state",
	} {
		opts := files{"a.bin": llmcOf(20240520, 1, 2, "1234"), "b.bin": llmcOf(magic, 1, 2, "1234")}.inMemory(t)
		for _, kind := range []dataset.TokenType{"", dataset.Uint16} {
			_, err := dataset.Tokens(".", dataset.TokenOptions{SeqLen: 1, Type: kind, Options: opts})
			testutil.WantError(t, err, "b.bin: it is an llm.c "+name+" file")
		}
	}
}

func TestTFRecordsInZlib(t *testing.T) {
	read := func(content string) ([]int, error) {
		return formatNamed("tfrecord").read(t.Context(), ".", files{"a.tfrecord.zlib": content}.inMemory(t))
	}
	for level := range zlib.BestCompression + 1 {
		var out strings.Builder
		w, _ := zlib.NewWriterLevel(&out, level)
		_, _ = io.WriteString(w, tfRecordOf("1")+tfRecordOf("2"))
		testutil.Must(t, w.Close())
		content := out.String()

		got, err := read(content + content)
		testutil.Must(t, err)
		testutil.Equal(t, got, []int{1, 2, 1, 2})
		for broken, want := range map[string]string{content[:len(content)-2]: "is cut off", flipped(content, -1): "is damaged", content + "more": "is damaged"} {
			_, err = read(broken)
			testutil.WantError(t, err, "a.tfrecord.zlib "+want)
		}
	}
}

func TestARecordWhoseLengthLooksCompressed(t *testing.T) {
	for _, length := range []int{0x088b1f, 0x9c78} {
		payload := strings.Repeat("x", length)
		got, err := readAll(dataset.TFRecord(t.Context(), ".", dataset.TFRecordOptions{Options: files{"a.tfrecord-00000-of-00001": tfRecordOf(payload)}.inMemory(t)}))
		testutil.Must(t, err)
		testutil.Equal(t, string(got[0]), payload)
	}
}

func TestExamplesWithNumbersThatAreNotPacked(t *testing.T) {
	field := func(number byte, value string) string { return string([]byte{number<<3 | 2, byte(len(value))}) + value }
	entry := func(name string, list byte, values string) string {
		return field(1, field(1, name)+field(2, field(list, values)))
	}
	example := field(1, entry("i", 3, "\x08\x05\x08"+strings.Repeat("\xff", 9)+"\x01")+entry("f", 2, "\x0d"+encode[float32](1.5)))
	got, err := dataset.ParseTFExample([]byte(example))
	testutil.Must(t, err)
	testutil.Equal(t, got, map[string]dataset.TFFeature{"i": {Ints: []int64{5, -1}}, "f": {Floats: []float32{1.5}}})
	_, err = dataset.ParseTFExample([]byte(example + field(2, "")))
	testutil.WantError(t, err, "not a tf.train.Example")
}

func TestDocumentsKeepEveryToken(t *testing.T) {
	long := make([]uint32, 100_000) // more than a buffer
	opts := files{"a.bin": llmcOf(20240801, 7, 100_006, encode[uint32](1, 7, 7, 100_000)+encode(long...)+encode[uint32](7, 2))}.inMemory(t)
	lengths := func(o dataset.DocumentOptions) (lengths []int) {
		o.Options = opts
		documents, err := readAll(dataset.Documents(t.Context(), "a.bin", o))
		testutil.Must(t, err)
		for _, d := range documents {
			lengths = append(lengths, len(d))
		}
		return lengths
	}
	testutil.Equal(t, lengths(dataset.DocumentOptions{EndToken: new(7)}), []int{2, 1, 100_002, 1})
	testutil.Equal(t, lengths(dataset.DocumentOptions{StartToken: new(7)}), []int{1, 1, 100_002, 2})
	_, err := dataset.Tokens("a.bin", dataset.TokenOptions{SeqLen: 1, Type: dataset.Uint16, Options: opts})
	testutil.WantError(t, err, "says that it holds uint32 tokens, but Type is uint16")
}

func TestMegatronIsFoundByAnyOfItsNames(t *testing.T) {
	opts := files{"d/a.b.BIN": encode[uint16](1, 2, 3), "d/a.b.IDX": megatronOf([]int32{2, 1}, 0, 0, 2) + "mm"}.inMemory(t)
	for _, pattern := range []string{"d", "d/*", "d/a.b.BIN", "d/a.b.IDX"} {
		got, err := readAll(dataset.Documents(t.Context(), pattern, dataset.DocumentOptions{Options: opts}))
		testutil.Must(t, err)
		testutil.Equal(t, got, [][]int32{{}, {1, 2, 3}})
	}
}

func TestMegatronFilesThatSortBetweenEachOther(t *testing.T) {
	index := megatronOf([]int32{1}, 0, 1)
	opts := files{"a.bin": encode[uint16](1), "a.de.bin": encode[uint16](2), "a.de.idx": index, "a.idx": index}.inMemory(t)
	got, err := readAll(dataset.Documents(t.Context(), ".", dataset.DocumentOptions{Options: opts}))
	testutil.Must(t, err)
	testutil.Equal(t, got, [][]int32{{1}, {2}})
}

func TestMDSNumbers(t *testing.T) {
	floats, shape, err := dataset.MDSNumbers[float32](dataset.MDSField{Encoding: "ndarray", Data: []byte("\x12\x09" + encode[uint16](2, 2, 0x3e00, 0xc000, 1, 0x7c00))})
	testutil.Must(t, err)
	testutil.Equal(t, floats, []float32{1.5, -2, 0x1p-24, float32(math.Inf(1))})
	testutil.Equal(t, shape, []int{2, 2})
	for encoding, data := range map[string]string{
		"ndarray:int16":     "\x04\x02" + encode[int16](-1, 300),
		"ndarray:int64:2":   encode[int64](-1, 300),
		"ndarray:int16:1,2": encode[int16](-1, 300),
	} {
		f := dataset.MDSField{Encoding: encoding, Data: []byte(data)}
		ints, _, err := dataset.MDSNumbers[int32](f)
		testutil.Must(t, err)
		testutil.Equal(t, ints, []int32{-1, 300})
		_, _, err = dataset.MDSNumbers[int8](f)
		testutil.WantError(t, err, "element 1, 300, does not fit int8")
		_, _, err = dataset.MDSNumbers[uint64](f)
		testutil.WantError(t, err, "element 0, -1, does not fit uint64")
	}
	_, _, err = dataset.MDSNumbers[float32](dataset.MDSField{Encoding: "float64", Data: []byte(encode(1e300))})
	testutil.WantError(t, err, "element 0, 1e+300, does not fit float32")
	for want, f := range map[string]dataset.MDSField{
		"does not fit int64": {Encoding: "uint64", Data: []byte(encode[uint64](1 << 63))},
		"holds floats":       {Encoding: "float32", Data: []byte("1234")},
		"holds no numbers":   {Encoding: "pkl"},
		"malformed":          {Encoding: "ndarray:uint8:4294967296,4294967296"},
	} {
		_, _, err := dataset.MDSNumbers[int64](f)
		testutil.WantError(t, err, want)
	}
}

func TestMDSIsTheSameWhenItsShardsHaveBeenUnpacked(t *testing.T) {
	shards, all := inShards(30, 30, 30)
	zipped := mdsOf(gzipped, shards...)
	unpacked := mdsOf(nil, shards...)
	maps.Copy(unpacked, zipped)
	var fingerprints []string
	for _, f := range []files{zipped, unpacked} {
		opts := f.inMemory(t)
		opts.MemoryBytes = 1
		s, err := openMDS(t.Context(), "d/index.json", opts)
		testutil.Must(t, err)
		defer s.Close()
		fingerprints = append(fingerprints, s.fingerprint)
		for _, src := range []loader.Source[int]{s.Shuffle(1), s.ShuffleBlocks(0, loader.BlockOptions{})} {
			got, _ := launch(t, src, loader.Options{Batch: 10, World: 1, Workers: 4, Prefetch: 2}, nil, 9)
			testutil.Equal(t, slices.Sorted(slices.Values(got)), all)
		}
	}
	testutil.Equal(t, fingerprints[0], fingerprints[1])
	none, err := formatNamed("mds").read(t.Context(), "d", mdsOf(nil).inMemory(t))
	testutil.Must(t, err)
	testutil.Equal(t, none, nil)
}

// The offsets of samples of one size are the same whatever they hold.
func TestTheFingerprintOfCompressedMDSReachesPastTheOffsets(t *testing.T) {
	fingerprint := func(numbers []int) string {
		s, err := openMDS(t.Context(), "d", mdsOf(zstded, numbers).inMemory(t))
		testutil.Must(t, err)
		defer s.Close()
		return s.fingerprint
	}
	ones := slices.Repeat([]int{1}, 20_000)
	for name, other := range map[string][]int{
		"all":      slices.Repeat([]int{2}, len(ones)),
		"the last": slices.Concat(ones[5:], []int{2, 3, 5, 7, 8}),
	} {
		if fingerprint(other) == fingerprint(ones) {
			t.Errorf("a change to %s of the samples went unnoticed", name)
		}
	}
}
