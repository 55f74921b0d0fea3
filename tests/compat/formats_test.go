package compat_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// shuffled takes the results of opening a set.
func shuffled[T any](set *dataset.Set[T], err error) func(*testing.T) pipeline {
	return func(t *testing.T) pipeline {
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, set.Close()) })
		if set.Len() < 0 {
			return printed(loader.From(set).ShuffleShards(1).ShuffleWindow(4, 2).Repeat(3))
		}
		return printed(loader.From(set).Shuffle(1).Repeat(3))
	}
}

// formats has a set in each format. A state holds its fingerprint, so a release that
// computed another would refuse every run on such data.
func formats(t *testing.T) map[string]pipeline {
	ctx, opts := t.Context(), dataset.Options{CacheDir: t.TempDir()}
	in := func(name string) string { return testutil.Testdata(t, filepath.Join("stored", "data", name)) }
	windows := dataset.TokenOptions{SeqLen: 2, Options: opts}
	all := map[string]pipeline{
		"documents":   shuffled(dataset.Documents(ctx, in("bare-tokens"), dataset.DocumentOptions{EndToken: new(9999), Options: opts}))(t),
		"megatron":    shuffled(dataset.Documents(ctx, in("megatron"), dataset.DocumentOptions{Options: opts}))(t),
		"large":       shuffled(dataset.Tokens(largeFile(t), dataset.TokenOptions{SeqLen: 2, NoTarget: true, Type: dataset.Bytes, Options: opts}))(t),
		"csv-columns": shuffled(dataset.CSV(ctx, in("csv"), dataset.CSVOptions{Columns: []string{"n"}, Delimiter: ',', Options: opts}))(t),
	}
	for _, name := range []string{"bare-tokens", "llmc", "npy"} {
		all[name] = shuffled(dataset.Tokens(in(name), windows))(t)
	}
	for _, name := range []string{"lines", "lines-zstd"} {
		all[name] = shuffled(dataset.Lines(ctx, in(name), dataset.LineOptions{Options: opts}))(t)
	}
	for _, name := range []string{"jsonl", "jsonl-gzip"} {
		all[name] = shuffled(dataset.JSONLines[struct{ N int }](ctx, in(name), dataset.JSONOptions{Options: opts}))(t)
	}
	for _, name := range []string{"csv", "csv-gzip"} {
		all[name] = shuffled(dataset.CSV(ctx, in(name), dataset.CSVOptions{Options: opts}))(t)
	}
	for _, name := range []string{"webdataset", "webdataset-gzip"} {
		all[name] = shuffled(dataset.WebDataset(ctx, in(name), dataset.WebDatasetOptions{Options: opts}))(t)
	}
	for _, name := range []string{"tfrecord", "tfrecord-zstd"} {
		all[name] = shuffled(dataset.TFRecord(ctx, in(name), dataset.TFRecordOptions{Options: opts}))(t)
	}
	for _, name := range []string{"mds", "mds-zstd"} {
		all[name] = shuffled(dataset.MDS(ctx, in(name), dataset.MDSOptions{Options: opts}))(t)
	}

	rows, err := parquet.Open[struct {
		Text   string
		Tokens []int32
	}](ctx, in("parquet"), parquet.Options{})
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, rows.Close()) })
	all["parquet"] = printed(loader.From(rows).ShuffleBlocks(1, loader.BlockOptions{}).Repeat(3))
	return all
}

// largeFile writes a file of which a fingerprint takes only samples.
func largeFile(t *testing.T) string {
	data, rng := make([]byte, 9<<20), rand.NewPCG(1, 2)
	for i := range data {
		data[i] = byte(rng.Uint64())
	}
	path := filepath.Join(t.TempDir(), "large.bin")
	testutil.Must(t, os.WriteFile(path, data, 0o666))
	return path
}
