package dataset_test

import (
	"compress/zlib"
	"io"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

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
