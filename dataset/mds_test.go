package dataset_test

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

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
