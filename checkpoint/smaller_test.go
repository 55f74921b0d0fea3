package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

func openWith(t *testing.T, disk *simdisk.Disk, opts checkpoint.Options) fixture {
	log := new(testutil.Buffer)
	opts.Logger = log.Warnings()
	s, err := checkpoint.Open(t.Context(), onDisk(disk), opts)
	testutil.Must(t, err)
	return fixture{s, t, disk, log}
}

func noise(n int, seed uint64) []float32 {
	rng, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return values
}

// tuned is a model of which 95% is frozen, in the same item as the rest.
func tuned(step int64) checkpoint.State {
	return checkpoint.State{"model": checkpoint.Tensors{
		"base":    checkpoint.TensorOf(noise(95_000, 0)),
		"adapter": checkpoint.TensorOf(noise(5_000, uint64(step))),
	}}
}

func TestFrozenTensorsAreNotWrittenAgain(t *testing.T) {
	for _, opts := range []checkpoint.Options{{}, {Keep: 1}, {Keep: 1, KeepBest: 1}, {Keep: 2, Compress: true}} {
		f := openWith(t, simdisk.New(), opts)
		var costs []int64
		for step := range int64(8) {
			before := f.disk.Written()
			testutil.Must(t, f.Save(t.Context(), step, tuned(step)))
			costs = append(costs, f.disk.Written()-before)
		}
		t.Logf("%+v: bytes written %v", opts, costs)
		testutil.Equal(t, slices.Max(costs[3:]) < costs[0]/10, true)

		// The folder is complete on its own, and a tensor that thaws is noticed.
		base, adapter := noise(95_000, 0), make([]float32, 5_000)
		state := checkpoint.State{"model": checkpoint.Tensors{"base": checkpoint.TensorOf(base), "adapter": checkpoint.TensorOf(adapter)}}
		testutil.Must(t, f.disk.RemoveAll(file(6, "")))
		testutil.Must(t, f.disk.RemoveAll(file(5, "")))
		clear(base)
		_, err := f.Load(t.Context(), state, checkpoint.AtStep(7))
		testutil.Must(t, err)
		testutil.Equal(t, slices.Equal(base, noise(95_000, 0)) && slices.Equal(adapter, noise(5_000, 7)), true)
		base[77] = 77
		testutil.Must(t, f.Save(t.Context(), 8, state))
		clear(base)
		_, err = f.Load(t.Context(), state)
		testutil.Must(t, err)
		testutil.Equal(t, base[77], 77)
	}
}

func TestOneDamagedFileNeitherTakesAllCheckpointsNorIsHandedDown(t *testing.T) {
	f := open(t, simdisk.New(), 3)
	for step := range int64(7) {
		testutil.Must(t, f.Save(t.Context(), step, tuned(step)))
	}
	testutil.Edit(t, f.disk, file(6, "model.r0-1.safetensors"), testutil.FlipBit)
	damaged := func() (steps []int64) {
		listing, err := catalog.Scan(t.Context(), onDisk(f.disk))
		testutil.Must(t, err)
		for _, id := range listing.Lineage {
			if errors.Is(catalog.Verify(t.Context(), onDisk(f.disk), id), checkpoint.ErrDamaged) {
				steps = append(steps, id.Step)
			}
		}
		return steps
	}
	testutil.Equal(t, damaged(), []int64{4, 6})
	for step := range int64(3) {
		testutil.Must(t, f.Save(t.Context(), 7+step, tuned(7+step)))
	}
	testutil.Equal(t, damaged(), nil)
	testutil.WantText(t, f.log.String(), "cannot reuse", "damaged")
}

func TestAPinnedCheckpointDoesNotShareWithAllLaterOnes(t *testing.T) {
	f := open(t, simdisk.New(), 1)
	for step := range int64(8) {
		testutil.Must(t, f.Save(t.Context(), step, tuned(step)))
		if step == 3 {
			testutil.Must(t, f.Pin(t.Context(), step))
		}
	}
	testutil.Edit(t, f.disk, file(7, "model.r0-1.safetensors"), testutil.FlipBit)
	info, err := f.Load(t.Context(), tuned(0))
	testutil.Must(t, err)
	testutil.Equal(t, info.Step, 3)
}

func TestCompressedFilesRoundTripAndNoticeDamage(t *testing.T) {
	want := noise(1_500_000, 1) // two blocks
	want[5] = float32(math.NaN())
	got, text, odd := make([]float32, len(want)), strings.Repeat("stone ", 20_000), []byte{1, 2, 3}
	state := func(w []float32, text *string) checkpoint.State {
		return checkpoint.State{
			"model": checkpoint.Tensors{"a": checkpoint.TensorOf(w[:1001]), "b": checkpoint.TensorOf(w[1001:]), "odd": checkpoint.TensorOf(odd)},
			"text":  checkpoint.JSON(text),
		}
	}
	f := openWith(t, simdisk.New(), checkpoint.Options{Compress: true})
	testutil.Must(t, f.Save(t.Context(), 1, state(want, &text)))
	testutil.Equal(t, f.disk.Written() < 4*1_500_000*86/100, true)

	var gotText string
	_, err := open(t, f.disk, 0).Load(t.Context(), state(got, &gotText))
	testutil.Must(t, err)
	testutil.Equal(t, gotText == text && slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }), true)

	name := file(1, weights+catalog.CompressedSuffix)
	for _, at := range []int{0, 1, 5, 1000, 3_000_000, f.disk.Files()[name] - 2} {
		damaged := open(t, f.disk.Clone(), 0)
		testutil.Edit(t, damaged.disk, name, func(b []byte) []byte { b[at] ^= 0x40; return b })
		_, err := damaged.Load(t.Context(), state(got, &gotText))
		testutil.WantIs(t, err, checkpoint.ErrDamaged)
	}
}

func TestCompressionOfRealWeights(t *testing.T) {
	path := testutil.Sample(t, "safetensors/esrgan_medium_x2.repacked.safetensors")
	raw, err := os.ReadFile(path)
	testutil.Must(t, err)
	listed, err := safetensors.Read(bytes.NewReader(raw), int64(len(raw)))
	testutil.Must(t, err)
	full, half := checkpoint.Tensors{}, checkpoint.Tensors{}
	values := make(map[string][]float32)
	for _, l := range listed {
		var shape []int
		for _, n := range l.Shape {
			shape = append(shape, int(n))
		}
		values[l.Name] = make([]float32, l.Size/4)
		full[l.Name] = checkpoint.TensorOf(values[l.Name], shape...)
	}
	dir, err := storage.Dir(filepath.Dir(path))
	testutil.Must(t, err)
	testutil.Must(t, checkpoint.Import(t.Context(), dir, filepath.Base(path), full))
	for name, floats := range values {
		rounded := make([]uint16, len(floats))
		for i, f := range floats {
			bits := math.Float32bits(f)
			rounded[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
		}
		half[name] = checkpoint.TensorAs(checkpoint.BF16, rounded)
	}

	for limit, tensors := range map[float64]checkpoint.Tensors{0.83: full, 0.66: half} {
		plain, small := open(t, simdisk.New(), 0), openWith(t, simdisk.New(), checkpoint.Options{Compress: true})
		testutil.Must(t, errors.Join(plain.Save(t.Context(), 1, checkpoint.State{"model": tensors}), small.Save(t.Context(), 1, checkpoint.State{"model": tensors})))
		ratio := float64(small.disk.Files()[file(1, weights+catalog.CompressedSuffix)]) / float64(plain.disk.Files()[file(1, weights)])
		t.Logf("%.2f%%", 100*ratio)
		testutil.Equal(t, ratio > 0 && ratio <= limit, true)
	}
}

func TestRetention(t *testing.T) {
	scores := []float64{5, 1, 9, math.NaN(), 2, 8, 7, 6}
	for higher, want := range map[bool][]string{
		false: {"10.a1", "20.a1", "30.a1", "50.a2", "60.a2", "80.a2"},
		true:  {"10.a1", "30.a1", "60.a2", "80.a2"},
	} {
		opts := checkpoint.Options{Keep: 1, KeepEvery: 30, KeepBest: 2, HigherIsBetter: higher}
		f := openWith(t, simdisk.New(), opts)
		for i, score := range scores {
			if i == 4 { // The next launch must learn the scores from the store.
				f = openWith(t, f.disk, opts)
			}
			step, with := int64(10*(i+1)), []checkpoint.SaveOption{checkpoint.Scored(score)}
			if i == 0 {
				with = append(with, checkpoint.Pinned())
			}
			testutil.Must(t, f.Save(t.Context(), step, modelAt(step).state(), with...))
		}
		f.wantFolders(want...)
		testutil.Must(t, errors.Join(f.Unpin(t.Context(), 10), f.Prune(t.Context())))
		f.wantFolders(want[1:]...)
	}
}

func TestTheManifestOfManySmallTensorsIsSmall(t *testing.T) {
	testutil.Slow(t)
	const count = 100_000
	values, tensors := make([]int32, 16*count), make(checkpoint.Tensors, count)
	for i := range count {
		values[16*i] = int32(i)
		tensors[fmt.Sprintf("model.layers.%d.self_attn.q_proj.weight", i)] = checkpoint.TensorOf(values[16*i:][:16])
	}
	f, state, want := open(t, simdisk.New(), 0), checkpoint.State{"model": tensors}, slices.Clone(values)
	testutil.Must(t, f.Save(t.Context(), 1, state))
	size := f.disk.Files()[file(1, catalog.ManifestName)]
	t.Logf("%d bytes", size)
	testutil.Equal(t, size > 0 && size <= 10_000_000, true)
	clear(values)
	_, err := f.Load(t.Context(), state)
	testutil.Must(t, err)
	testutil.Equal(t, slices.Equal(values, want), true)
}
