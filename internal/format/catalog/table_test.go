package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/testutil"
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

func drawBox(t *rapid.T, dims int) Box {
	numbers := rapid.SliceOfN(rapid.Int64Range(0, 12), dims, dims)
	return Box{numbers.Draw(t, "offset"), numbers.Draw(t, "shape")}
}

func TestATableKeepsAnyTensor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table Table
		var want []string
		for range rapid.IntRange(0, 3).Draw(t, "tensors") {
			dims := rapid.IntRange(0, 3).Draw(t, "dims")
			tensor := Tensor{Name: rapid.StringMatching(`[a \[\]"\n,é]{0,6}`).Draw(t, "name"), DType: "F32", Shape: drawBox(t, dims).Shape}
			for _, file := range rapid.SliceOfDistinct(rapid.IntRange(0, 9), rapid.ID).Draw(t, "files") {
				sum := rapid.SampledFrom([]Sum{0, 1 << 63, 1<<64 - 1}).Draw(t, "sum")
				tensor.Pieces = append(tensor.Pieces, Piece{drawBox(t, dims), fmt.Sprint(file), rapid.Int64Range(0, 2).Draw(t, "start"), sum})
			}
			table.Add(tensor)
			want = append(want, fmt.Sprintf("%#v", tensor))
		}
		data, err := json.Marshal(table)
		testutil.Must(t, err)
		var read Table
		testutil.Must(t, json.Unmarshal(data, &read))
		testutil.Equal(t, read.Len(), len(want))
		for row := range want {
			testutil.Equal(t, fmt.Sprintf("%#v", read.At(row)), want[row])
			testutil.Equal(t, read.Name(row), read.At(row).Name)
		}
	})
}

func TestAMalformedRowIsRefused(t *testing.T) {
	for _, row := range []string{
		"", "w F32 [4]", "w F32 4 [1]", "w F32 [4][4] [1]", "w F32 [x] [1]", "w F32 [4] [1", "w F32 [4] []", "w F32 [4] [0]",
		"w F32 [4] [1,2]", "w F32 [4] [1,-1]", "w F32 [4] [9999999999999]", "w F32 [4] [2][1]", "w F32 [4] [1,0,0,0,0,0,0]",
	} {
		err := json.Unmarshal(fmt.Appendf(nil, `{"files": ["a", "b"], "rows": [%q]}`, row), new(Table))
		testutil.WantIs(t, err, errMalformed)
	}
}

func TestABoxTreeFindsWhatASearchOfAllPiecesDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dims := rapid.IntRange(1, 3).Draw(t, "dims")
		box := drawBox(t, dims)
		var pieces []Piece
		var want, got []int64
		for i := range rapid.Int64Range(0, 60).Draw(t, "pieces") {
			pieces = append(pieces, Piece{Box: drawBox(t, dims), Start: i})
			if pieces[i].meets(box) {
				want = append(want, i)
			}
		}
		tree := newBoxTree(pieces)
		for _, p := range tree.meeting(nil, box) {
			got = append(got, p.Start)
		}
		slices.Sort(got)
		testutil.Equal(t, got, want)
	})
}

// gridOf returns a checkpoint whose tensors are cut into a grid of uneven shards, and each rank's box.
func gridOf(rows, columns, tensors int) (*Manifest, []Box) {
	shape := []int64{50_257, 14_336}
	m, item := &Manifest{World: rows * columns}, Item{Name: "model", Kind: Tensors}
	var boxes []Box
	for rank := range m.World {
		r, c := int64(rank/columns), int64(rank%columns)
		from := []int64{shape[0] * r / int64(rows), shape[1] * c / int64(columns)}
		boxes = append(boxes, Box{from, []int64{shape[0]*(r+1)/int64(rows) - from[0], shape[1]*(c+1)/int64(columns) - from[1]}})
		f := File{Name: fmt.Sprintf("model.r%d-0.safetensors", rank), Size: 4 * int64(tensors) * volume(boxes[rank].Shape), BlockSize: blockSize}
		f.Sums = make([]Sum, f.blocks())
		m.Files = append(m.Files, f)
	}
	for i := range tensors {
		t := Tensor{Name: fmt.Sprintf("layers.%d.weight", i), DType: "F32", Shape: shape}
		for rank, box := range boxes {
			t.Pieces = append(t.Pieces, Piece{Box: box, File: m.Files[rank].Name, Start: 4 * int64(i) * volume(box.Shape)})
		}
		item.Tensors.Add(t)
	}
	m.Items = []Item{item}
	return m, boxes
}

func wantsOf(m *Manifest, box Box) map[string]Want {
	var want Want
	for row := range m.Items[0].Tensors.Len() {
		want.Boxes.Add(Tensor{Name: fmt.Sprintf("layers.%d.weight", row), DType: "F32", Shape: []int64{50_257, 14_336}, Pieces: []Piece{{Box: box}}})
	}
	return map[string]Want{"model": want}
}

func TestAnExcerptHasOnlyTheRanksPiecesAndAllOfThem(t *testing.T) {
	m, boxes := gridOf(32, 8, 2)
	whole := &Checkpoint{Manifest: *m}
	testutil.Must(t, whole.index())
	c, err := OpenExcerpt(nil, NewIndex(whole).Excerpt(77, wantsOf(m, boxes[77])))
	testutil.Must(t, err)
	testutil.Equal(t, c.Files, m.Files[77:78])
	tensor := c.Items[0].Tensors.At(1)
	testutil.Equal(t, tensor.Pieces, m.Items[0].Tensors.At(1).Pieces[77:78])
	testutil.WantError(t, make(Spans).Add(tensor, boxes[78], nil), "do not cover the shard")
}

func TestTheManifestOf16384RanksIsFarFromItsLimit(t *testing.T) {
	testutil.Slow(t)
	m, _ := gridOf(2048, 8, 300)
	var stored bytes.Buffer
	testutil.Must(t, checkedjson.Stream(m.encode)(&stored))
	t.Logf("%d bytes describe %d", stored.Len(), m.Size())
	testutil.Equal(t, stored.Len() < 64<<20, true)
}

// BenchmarkExcerpts measures rank 0's work for a resume on one core, and the heap that it holds.
func BenchmarkExcerpts(b *testing.B) {
	for _, world := range []int{1024, 16_384} {
		b.Run(fmt.Sprint(world), func(b *testing.B) {
			m, boxes := gridOf(world/8, 8, 300)
			var stored bytes.Buffer
			testutil.Must(b, checkedjson.Stream(m.encode)(&stored))
			wants := make([]map[string]Want, world)
			for rank, box := range boxes {
				wants[rank] = wantsOf(m, box)
			}
			var heap runtime.MemStats
			for b.Loop() {
				read, err := checkedjson.Unmarshal[Manifest](stored.Bytes())
				whole := &Checkpoint{Manifest: read}
				testutil.Must(b, errors.Join(err, whole.index()))
				index := NewIndex(whole)
				runtime.GC()
				runtime.ReadMemStats(&heap)
				for rank := range world {
					index.Excerpt(rank, wants[rank])
				}
			}
			b.ReportMetric(float64(stored.Len())/1e6, "MB-manifest")
			b.ReportMetric(float64(heap.HeapAlloc)/1e6, "MB-heap")
		})
	}
}
