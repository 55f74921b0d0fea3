package datasets

import (
	"context"
	"encoding/json"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/datafile"
)

// A format is a kind of data set, and the extensions that stand for it.
type format struct {
	name       string
	extensions []string
	open       func(ctx context.Context, pattern string, opts Options) (samples, error)
}

var formats = []format{
	{"jsonl", []string{".jsonl", ".ndjson", ".json"}, openJSONLines},
	{"lines", []string{".txt", ".text", ".md"}, openLines},
	{"csv", []string{".csv", ".tsv"}, openCSV},
	{"tokens", []string{".bin", ".idx", ".npy"}, openTokens},
	{"documents", nil, openDocuments},
	{"numpy", nil, openNumPy},
	{"webdataset", []string{".tar"}, openWebDataset},
	{"tfrecord", []string{".tfrecord", ".tfrecords", ".tfrec"}, openTFRecord},
	{"mds", []string{".mds"}, openMDS},
	{"parquet", []string{".parquet", ".parq", ".pq"}, openParquet},
	{"arrow", []string{".arrow", ".arrows", ".feather", ".ipc"}, openArrow},
	{"files", nil, openFiles},
}

// Formats returns the names of the formats.
func Formats() (names []string) {
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}

func openJSONLines(ctx context.Context, pattern string, o Options) (samples, error) {
	opts := dataset.JSONOptions{Field: o.Field, Encoding: o.Encoding, Options: o.Options}
	if o.Python {
		s, err := dataset.JSONLines[datafile.PythonJSON](ctx, pattern, opts)
		return asJSON(s, fromPython), err
	}
	return dataset.JSONLines[json.RawMessage](ctx, pattern, opts)
}

func openLines(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.Lines(ctx, pattern, dataset.LineOptions{KeepBlank: o.KeepBlank, Encoding: o.Encoding, Options: o.Options})
	return asJSON(s, marshal[string]), err
}

func openCSV(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.CSV(ctx, pattern, dataset.CSVOptions{
		Columns: o.Columns, Delimiter: o.Delimiter, Quotes: o.Quotes,
		HeaderLine: o.HeaderLine, Header: o.Header, Encoding: o.Encoding, Options: o.Options,
	})
	return asJSON(s, marshal[map[string]string]), err
}

// openTokens makes each token a sample unless it is given a length, or they come in rows.
func openTokens(ctx context.Context, pattern string, o Options) (samples, error) {
	if o.SeqLen == 0 && len(firstArray(ctx, pattern, o).Shape) != 2 {
		o.SeqLen, o.NoTarget = 1, true
	}
	s, err := dataset.TokensContext(ctx, pattern, dataset.TokenOptions{SeqLen: o.SeqLen, NoTarget: o.NoTarget, Type: o.TokenType, Options: o.Options})
	return asJSON(s, marshal[[]int32]), err
}

func openDocuments(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.Documents(ctx, pattern, dataset.DocumentOptions{EndToken: o.EndToken, StartToken: o.StartToken, Type: o.TokenType, Options: o.Options})
	return asJSON(s, marshal[[]int32]), err
}

func openWebDataset(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.WebDataset(ctx, pattern, dataset.WebDatasetOptions{Metadata: o.Metadata, Options: o.Options})
	return asJSON(s, o.dialect().webSample), err
}

func openTFRecord(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.TFRecord(ctx, pattern, dataset.TFRecordOptions{Options: o.Options})
	return asJSON(s, o.dialect().record), err
}

func openMDS(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.MDS(ctx, pattern, dataset.MDSOptions{Options: o.Options})
	return asJSON(s, func(fields map[string]dataset.MDSField) (json.RawMessage, error) {
		return objectOf(fields, o.dialect().field)
	}), err
}
