package inspect

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/export"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func TestStatsOfEveryType(t *testing.T) {
	ramp := make([]float32, 1<<21+1) // It spans several blocks.
	for i := range ramp {
		ramp[i] = float32(i)
	}
	nan, inf := float32(math.NaN()), float32(math.Inf(-1))
	cases := map[string]struct {
		tensor checkpoint.Tensor
		want   *Stats
	}{
		"ramp":  {checkpoint.TensorOf(ramp), &Stats{"0", "2.097152e+06", "1.048576e+06", 0, 0}},
		"f32":   {checkpoint.TensorOf([]float32{nan, 1.5, inf, -2.5, nan}), &Stats{"-2.5", "1.5", "-0.5", 2, 1}},
		"nan":   {checkpoint.TensorOf([]float32{nan}), &Stats{NaN: 1}},
		"empty": {checkpoint.TensorOf([]float32{}, 0, 3), &Stats{}},
		"f64":   {checkpoint.TensorOf([]float64{1e308, 1.5e308}), &Stats{"1e+308", "1.5e+308", "1.25e+308", 0, 0}},
		"i8":    {checkpoint.TensorOf([]int8{-128, 127}), &Stats{"-128", "127", "-0.5", 0, 0}},
		"i16":   {checkpoint.TensorOf([]int16{-3, -1}), &Stats{"-3", "-1", "-2", 0, 0}},
		"i32":   {checkpoint.TensorOf([]int32{-70000, 0}), &Stats{"-70000", "0", "-35000", 0, 0}},
		"i64":   {checkpoint.TensorOf([]int64{-math.MaxInt64, math.MaxInt64}), &Stats{"-9223372036854775807", "9223372036854775807", "0", 0, 0}},
		"u16":   {checkpoint.TensorOf([]uint16{65535, 1}), &Stats{"1", "65535", "32768", 0, 0}},
		"bool":  {checkpoint.TensorOf([]bool{true, false, false, false}), &Stats{"0", "1", "0.25", 0, 0}},
		"f16":   {checkpoint.TensorAs(checkpoint.F16, []uint16{0x7bff, 0xc000, 0x7c00, 0x7e00}), &Stats{"-2", "65504", "32751", 1, 1}},
		"bf16":  {checkpoint.TensorAs(checkpoint.BF16, []uint16{0x3f80, 0xc040, 0xff80}), &Stats{"-3", "1", "-1", 0, 1}},
		"e4m3":  {checkpoint.TensorAs("F8_E4M3", []byte{0x7e, 0xb8, 0x7f}), &Stats{"-1", "448", "223.5", 1, 0}},
		"e5m2":  {checkpoint.TensorAs("F8_E5M2", []byte{0x7b, 0, 0x7c, 0x7d}), &Stats{"0", "57344", "28672", 1, 1}},
		"fnuz":  {checkpoint.TensorAs("F8_E4M3FNUZ", []byte{0x7f, 0xff, 0x80}), &Stats{"-240", "240", "0", 1, 0}},
		"e8m0":  {checkpoint.TensorAs("F8_E8M0", []byte{126, 129, 255}), &Stats{"0.5", "4", "2.25", 1, 0}},
		"f4":    {checkpoint.TensorAs(checkpoint.F4, []byte{0xf1}), &Stats{"-6", "0.5", "-2.75", 0, 0}},
		"c64":   {checkpoint.TensorAs("C64", make([]byte, 8)), nil},
	}
	tensors := checkpoint.Tensors{}
	for name, c := range cases {
		tensors[name] = c.tensor
	}
	for _, compress := range []bool{false, true} {
		var done, total int64
		dir := saveAlone(t, checkpoint.Options{Compress: compress}, checkpoint.State{"model": tensors})
		contents, err := Dump(t.Context(), dir, Request{everything, true, func(d, t int64) { done, total = d, t }})
		testutil.Must(t, err)
		testutil.Equal(t, len(contents.Items[0].Tensors), len(cases))
		for _, got := range contents.Items[0].Tensors {
			testutil.Equal(t, got.Stats, cases[got.Name].want)
		}
		testutil.Equal(t, []int64{done, total}, []int64{contents.Items[0].Bytes - 8, done})
	}
}

func TestStatsJoinShards(t *testing.T) {
	files := map[string]string{"rank 0": "..\x01\x02..\x09", "rank 1": "\x03\x06"}
	items := []Item{{Tensors: []Tensor{
		{DType: "U8", Bytes: 1, extents: []extent{{"rank 0", 6, 1}}},
		{DType: "U8", Bytes: 4, extents: []extent{{"rank 0", 2, 2}, {"rank 1", 0, 2}}},
	}}}
	testutil.Must(t, measure(t.Context(), items, func(_ context.Context, name string, read func(io.Reader) error) error {
		return read(strings.NewReader(files[name]))
	}, nil))
	testutil.Equal(t, items[0].Tensors[0].Stats, &Stats{Min: "9", Max: "9", Mean: "9"})
	testutil.Equal(t, items[0].Tensors[1].Stats, &Stats{Min: "1", Max: "6", Mean: "3"})
}

func TestALongValueIsStreamed(t *testing.T) {
	long := strings.Repeat("x", maxValueSize)
	dir := saveAlone(t, checkpoint.Options{}, checkpoint.State{"vocabulary": checkpoint.JSON(&long)})
	contents, err := Dump(t.Context(), dir, Request{Choice: everything})
	testutil.Must(t, err)
	testutil.Equal(t, contents.Items[0].Value, nil)

	var got string
	testutil.Must(t, CopyValue(t.Context(), dir, Choice{AnyStep, "vocabulary", AnyRank}, func(_ catalog.Kind, r io.Reader) error {
		return json.NewDecoder(r).Decode(&got)
	}))
	testutil.Equal(t, got == long, true)
}

func TestVerifyAndExportReportTheirProgress(t *testing.T) {
	run := openRun(t, saveAlone(t, checkpoint.Options{}, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(make([]byte, 9<<20))}}))
	var done, total int64
	progress := func(d, t int64) { done, total = d, t }
	report, err := run.Verify(t.Context(), progress)
	testutil.Must(t, err)
	testutil.Equal(t, []int64{done, total}, []int64{report.Parts[1].Bytes, report.Parts[1].Bytes})

	c, err := run.Checkpoint(t.Context(), AnyStep)
	testutil.Must(t, err)
	_, err = export.Write(t.Context(), c, storage.FromAfero(afero.NewMemMapFs(), "/"), export.Options{MaxFileSize: 1 << 30, Progress: progress})
	testutil.Must(t, err)
	testutil.Equal(t, []int64{done, total}, []int64{9 << 20, 9 << 20})
}
