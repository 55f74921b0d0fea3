package dataset_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

func flipped(content string, at int) string {
	data := []byte(content)
	data[(at+len(data))%len(data)] ^= 1
	return string(data)
}

func TestBadInputIsNamedWithItsPlace(t *testing.T) {
	archive, records := tarOf("1.cls", "1", "2.cls", "2"), tfRecordOf("1")+tfRecordOf("2")
	mds := mdsOf(nil, []int{1, 2})
	with := func(name, content string) files {
		all := maps.Clone(mds)
		all[name] = content
		return all
	}
	for _, c := range []struct {
		format string
		files  files
		want   string
	}{
		{"jsonl", files{"d/a.jsonl": "{\"n\": 1}\n\n{\"n\": 2"}, "a.jsonl: line 3: invalid JSON at its byte 7"},
		{"jsonl", files{"d/a.jsonl": gzipped("{\"n\": 1}\n\n{\"n\": NaN}")}, "a.jsonl: line 3: its NaN needs a float"},
		{"jsonl", files{"d/a.jsonl": `{"n": "1"}`}, "a.jsonl: line 1: json: cannot unmarshal string"},
		{"jsonl", files{"d/a.jsonl": `{"m": 1}`}, `a.jsonl: line 1: it has none of the keys ["N"], but ["m"]`},
		{"lines", files{"d/a.txt": "1\ncaf\xe9"}, "a.txt: line 2: its byte 4, 0xe9, is not valid UTF-8: if the file is Latin-1 or from Windows, set Encoding"},
		{"lines", files{"d/a.txt": asUTF16(binary.BigEndian, "\uFEFF1\n2") + "\xd8\x00"}, "a.txt: line 2: it is not valid UTF-16"},
		{"lines", files{"d/a.txt": asUTF16(binary.BigEndian, "\uFEFF1\n2\n") + "x"}, "a.txt: line 3: it is not valid UTF-16"},
		{"lines", files{"d/a.txt": archive}, "a.txt: it has zero bytes from offset 5"},
		{"lines", files{"d/a.txt": "version https://git-lfs.github.com/spec/v1\n"}, "a.txt is a Git LFS pointer"},
		{"lines", files{"d/a.txt.xz": "\xfd7zXZ\x00...."}, "a.txt.xz is xz data"},
		{"lines", files{"d/a.txt.gz": ""}, "a.txt.gz is cut off"},
		{"lines", files{"d/a.txt": flipped(gzipped("1\n2\n"), -6)}, "a.txt is damaged: after 4 bytes of content: gzip: invalid checksum"},
		{"lines", files{"d/a.txt": flipped(zstded("1\n2\n"), -1)}, "a.txt is damaged"},
		{"webdataset", files{"d/a.tar": archive[:2048]}, "a.tar: at offset 1024: the archive is cut off: it ends at offset 2048"},
		{"webdataset", files{"d/a.tar": flipped(archive, 1030)}, "the header before offset 1536 is damaged"},
		{"webdataset", files{"d/a.tar": tarOf("1.cls", "1", "1.CLS", "2")}, `a.tar: at offset 0: the sample "1" has the field "cls" twice`},
		{"tfrecord", files{"d/a.tfrecord": flipped(records, 17+12)}, "a.tfrecord: at offset 17: the record fails its checksum"},
		{"tfrecord", files{"d/a.tfrecord": gzipped(flipped(records, 17))}, "a.tfrecord: at offset 17 of its content: the length of the record fails its checksum"},
		{"npy", files{"d/a.npy": npyOf("<f4", "1,", "1234")}, `a.npy: it is a NumPy array of "<f4"`},
		{"npy", files{"d/a.npy": npyOf("<u2", "1, 1, 2", "1234")}, "a.npy: it is a NumPy array of the shape [1 1 2]"},
		{"npy", files{"d/a.npy": npyOf("<u2", "2, 1", "1234")}, "a.npy has rows of 1 tokens, each a sample, but a sample is to have 2: leave out SeqLen, or make it 1"},
		{"npy", files{"d/a.npy": npyOf("<u2", "4294967296, 4294967296", "")}, "a.npy: its NumPy header, at offset 0, is damaged"},
		{"numpy", files{"d/a.npy": npyOf("|O", "1, 2", "1234")}, `a.npy: it is a NumPy array of "|O"`},
		{"numpy", files{"d/a.npy": npyOf("<f4", "1, 1", "1234")}, "a.npy: it holds floats, not int"},
		{"numpy", files{"d/a.npy": npyOf("<u8", "1, 1", encode[uint64](1<<63))}, "a.npy: row 0: its element 0, 9223372036854775808, does not fit int"},
		{"numpy", files{"d/a.npy": npyOf("<u2", "1, 2", "1234"), "d/b.npy": npyOf("<u2", "2, 1", "1234")}, "a.npy has the shape [1 2], but d/b.npy has [2 1]"},
		{"npy", files{"d/a.npy": npyOf("<i8", "2,", encode[int64](1, 1<<31))}, "a.npy: at offset 68: the token 8 bytes further on does not fit an int32"},
		{"llm.c", files{"d/a.bin": llmcOf(20240520, 2, 2, "1234")}, "a.bin: it is an llm.c file of the unknown version 2"},
		{"documents", files{"d/a.bin": "1234"}, "a.bin: at offset 0: the token 9999, which is to mark its documents, is nowhere in the file"},
		{"megatron", files{"d/a.bin": "1234"}, "a.bin has no .idx beside it"},
		{"megatron", files{"d/a.bin": "123456", "d/a.idx": megatronOf([]int32{2}, 0, 1)}, "d/a.idx does not match d/a.bin: at offset 38: its sequences end at byte 4, but the data has 6"},
		{"megatron", files{"d/a.bin": "12345678", "d/a.idx": flipped(megatronOf([]int32{2, 2}, 0, 1, 2), 34)}, "at offset 34: sequence 0, of 3 tokens, does not end where the next begins"},
		{"megatron", files{"d/a.bin": "12345678", "d/a.idx": megatronOf([]int32{2, 2}, 0, 1)}, "its documents hold the sequences from 0 to 1, of 2"},
		{"mds", with("d/shard.0.mds", flipped(mds["d/shard.0.mds"], 0)), "d/shard.0.mds does not match d/index.json: at offset 0: it does not hold 2 samples"},
		{"mds", with("d/shard.0.mds", flipped(mds["d/shard.0.mds"], 18)), "at offset 18: the columns of sample 0 do not add up"},
		{"mds", with("d/index.json", strings.Replace(mds["d/index.json"], "shard.0", "../shard.0", 1)), "leaves the folder"},
	} {
		_, err := formatNamed(c.format).read(t.Context(), "d", c.files.inMemory(t))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v\nwant %s", err, c.want)
		}
	}
}

// Lines, records and bare tokens may end anywhere between two, so a cut there shows
// only in the fingerprint.
func TestAFileCutAnywhereIsNeverReadWrongly(t *testing.T) {
	for _, f := range everyFormat() {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			want := []int{1, 2, 3}
			whole := f.write(want)
			mayEndAnywhere := slices.Contains([]string{"lines", "jsonl", "csv", "tfrecord", "bare tokens", "documents"}, f.name)
			for name, content := range whole {
				for n := 4; n < len(content); n += 1 + len(content)/200 {
					cut := maps.Clone(whole)
					cut[name] = content[:n]
					switch got, err := f.read(t.Context(), "d", cut.inMemory(t)); {
					case err != nil && mayEndAnywhere:
					case err != nil:
						testutil.WantError(t, err, strings.TrimSuffix(name, filepath.Ext(name)))
					case mayEndAnywhere && len(got) <= len(want):
						testutil.Equal(t, got, want[:len(got)])
					default:
						testutil.Equal(t, got, want)
					}
				}
			}
		})
	}
}

func TestAFileThatShrinksWhileItIsReadIsNamed(t *testing.T) {
	shards, _ := inShards(50)
	for _, f := range everyFormat() {
		dir, all := t.TempDir(), f.write(shards...)
		all.writeTo(t, afero.NewOsFs(), dir)
		s, err := f.open(t.Context(), dir+"/d", dataset.Options{})
		testutil.Must(t, err)
		name := slices.Max(slices.Collect(maps.Keys(all)))
		testutil.Must(t, os.Truncate(filepath.Join(dir, name), int64(len(all[name])/2)))
		_, err = drain(t.Context(), s.Source)
		testutil.WantError(t, err, name+" has shrunk", "offset")
		testutil.Must(t, s.Close())
	}
}

// bomb returns zstd data that holds a start, and then 4 GiB of a filling.
func bomb(start, filling string) string {
	frame := zstded(strings.Repeat(filling, 4<<20/len(filling)))
	return zstded(start) + strings.Repeat(frame, 1024)
}

func TestHugeRecordsAndBombsAreRefusedInBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("builds and expands decompression bombs")
	}
	const limit = 1 << 20
	long := strings.Repeat("1", limit+1)
	var header bytes.Buffer
	_, _ = io.CopyN(&header, strings.NewReader(tarOf("1.cls", long)), 512)
	var wide bytes.Buffer
	w, _ := zstd.NewWriter(&wide, zstd.WithWindowSize(16<<20), zstd.WithEncoderConcurrency(1))
	_, _ = io.WriteString(w, long)
	_ = w.Close()

	for i, c := range []struct{ format, content, want string }{
		{"lines", "1\n" + long, "line 2: the record is larger than 1048576 bytes"},
		{"jsonl", bomb("{\"n\": 1}\n", "a"), "line 2: the record is larger"},
		{"json array", bomb("[\n{\"n\": 1}, \"", "a"), "offset 12 of its content: the record is larger"},
		{"lines", bomb("1\n", "\n"), "bytes of blank lines"},
		{"csv", bomb("a,n\nx,1\n\"", "a\n"), "line 3: the record is larger"},
		{"csv", gzipped("a,n\nx,1\ny" + strings.Repeat(",", limit/2)), "line 3: the row has 524289 cells, but the header has 2"},
		{"csv", "a,n\n\"x\n\"" + strings.Repeat(",", limit/16), "line 2: the row has 65537 cells, but the header has 2"},
		{"webdataset", bomb(header.String(), "\x00"), "offset 0 of its content: the record is larger"},
		{"webdataset", bomb(tarOf("1.cls", "1"), "\x00"), "the record is larger"},
		{"tfrecord", tfRecordOf(long)[:100], "offset 0: the record is larger"},
		{"numpy", npyOf("|u1", "1, 1048577", long), "the record is larger"},
		{"documents", long + "1", "offset 0: the record is larger"},
		{"lines", zstded(strings.Repeat(strings.Repeat("0", 1<<10)+"\n", 8<<10)), "as a decompression bomb does"},
		{"lines", wide.String(), "raise MaxRecord to its window's size"},
	} {
		opts := files{"a.bin": c.content}.inMemory(t)
		opts.MaxRecord = limit
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := formatNamed(c.format).read(t.Context(), "a.bin", opts)
		runtime.ReadMemStats(&after)
		testutil.WantError(t, err, "a.bin", c.want, "MaxRecord")
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 128<<20 {
			t.Errorf("case %d has allocated %d bytes", i, allocated)
		}
	}
}

func TestABombOfTinySamplesIsRefusedLongBeforeTheirEnd(t *testing.T) {
	opts := files{"a.txt": bomb("", "1\n")}.inMemory(t)
	opts.MaxRecord = 8 << 20
	_, err := dataset.Lines(t.Context(), "a.txt", dataset.LineOptions{Options: opts})
	testutil.WantError(t, err, "a.txt", "as a decompression bomb does")
}
