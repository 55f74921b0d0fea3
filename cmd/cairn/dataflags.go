package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/datasets"
	"github.com/cairn/cairn/internal/datafile/option"
)

// formatsOfFlag lists the formats that each flag applies to. Other flags apply to all formats.
var formatsOfFlag = map[string][]string{
	"encoding": {"jsonl", "lines", "csv"}, "keep-blank": {"lines"}, "columns": {"csv", "parquet", "arrow"}, "extensions": {"files"},
	"delimiter": {"csv"}, "quotes": {"csv"}, "header-line": {"csv"}, "header": {"csv"},
	"seq-len": {"tokens"}, "no-target": {"tokens"}, "token-type": {"tokens", "documents"},
	"end-token": {"documents"}, "start-token": {"documents"}, "metadata": {"webdataset"}, "field": {"jsonl"},
}

// dataFlags are the options of package dataset.
type dataFlags struct {
	datasets.Options
	delimiter, maxRecord string
	endToken, startToken int
}

func (d *dataFlags) define(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&d.Format, "format", "", "the `FORMAT`: "+strings.Join(datasets.Formats(), ", ")+" (default: detected from the files)")
	f.StringVar(&d.Split, "split", "", "the `NAME` of a folder's split, such as train, or all")
	f.BoolVar(&d.Stream, "stream", false, "read uncompressed files as a stream too, without an index")
	f.StringVar(&d.maxRecord, "max-record", "256MiB", "the `SIZE` of the largest sample")
	f.StringVar(&d.CacheDir, "cache-dir", "", "keep indexes and remote data in the folder `DIR` (default: $CAIRN_CACHE_DIR, or the user's cache)")
	f.StringVar((*string)(&d.Encoding), "encoding", "", "jsonl, lines, csv: the `ENCODING`, utf-8, utf-16le, utf-16be or windows-1252")
	f.StringVar(&d.Field, "field", "", "jsonl: the `KEY` of the array of samples in a file's object; [] if the file is that array, . if its values are the samples")
	f.BoolVar(&d.KeepBlank, "keep-blank", false, "lines: make samples of blank lines too")
	f.StringSliceVar(&d.Columns, "columns", nil, "csv, parquet, arrow: keep only the columns with these `NAMES`")
	f.StringVar(&d.delimiter, "delimiter", "", "csv: the `CHARACTER` between cells, or tab")
	f.StringVar((*string)(&d.Quotes), "quotes", "", "csv: the `MEANING` of quotation marks where it is in doubt: enclose (cells) or text")
	f.IntVar(&d.HeaderLine, "header-line", 0, "csv: the `LINE` of the header, from 1")
	f.StringSliceVar(&d.Header, "header", nil, "csv: the `NAMES` of the columns, for files without a header")
	f.IntVar(&d.SeqLen, "seq-len", 0, "tokens: a sample is `N` input tokens and one more for the targets (default: each token alone, an array's rows, or Megatron's documents)")
	f.BoolVar(&d.NoTarget, "no-target", false, "tokens: leave out the extra token for the targets")
	f.StringVar((*string)(&d.TokenType), "token-type", "", "tokens, documents: the `TYPE`, bytes, uint16 or uint32, of files without a header")
	f.IntVar(&d.endToken, "end-token", 0, "documents: the `TOKEN` that ends each document")
	f.IntVar(&d.startToken, "start-token", 0, "documents: the `TOKEN` that starts each document")
	f.StringVar((*string)(&d.Metadata), "metadata", "", "webdataset: the `ACTION` for members under names like __meta__, skip or keep")
	f.StringSliceVar(&d.Extensions, "extensions", nil, "files: read only those with these `ENDINGS`, such as .jpg")
	cmd.MarkFlagsMutuallyExclusive("seq-len", "end-token", "start-token")
	cmd.MarkFlagsMutuallyExclusive("header", "header-line")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(datasets.Formats(), cobra.ShellCompDirectiveNoFileComp))
}

// parse checks the flags, and converts those whose option has another type.
func (d *dataFlags) parse(cmd *cobra.Command) error {
	if d.Format != "" && !slices.Contains(datasets.Formats(), d.Format) {
		return fmt.Errorf("--format is %q: it must be one of %s", d.Format, strings.Join(datasets.Formats(), ", "))
	}
	limit, err := humanize.ParseBytes(d.maxRecord)
	if err != nil || limit == 0 {
		return fmt.Errorf("--max-record is %q: it must be a size, such as 1GiB", d.maxRecord)
	}
	d.MaxRecord = int64(min(limit, math.MaxInt64))
	switch runes := []rune(d.delimiter); {
	case d.delimiter == "tab" || d.delimiter == `\t`:
		d.Delimiter = '\t'
	case len(runes) == 1:
		d.Delimiter = runes[0]
	case len(runes) > 1:
		return fmt.Errorf("--delimiter is %q: it must be one character, or tab", d.delimiter)
	}
	if cmd.Flags().Changed("end-token") {
		d.EndToken = &d.endToken
	}
	if cmd.Flags().Changed("start-token") {
		d.StartToken = &d.startToken
	}
	return cmp.Or(atLeast("seq-len", d.SeqLen, 0), atLeast("header-line", d.HeaderLine, 0))
}

// workOnData makes cmd open its arguments as a data set and pass that to body. check validates cmd's own
// flags.
func workOnData(cmd *cobra.Command, check func() error, body func(*datasets.Set) error) {
	var d dataFlags
	d.define(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error { return cmp.Or(d.parse(cmd), check()) }
	cmd.RunE = work(func(_ *cobra.Command, paths []string) error {
		bar := newProgress(cmd, "indexing", true)
		d.Logger, d.Progress = progressLogger(cmd.ErrOrStderr()), bar.orNil()
		set, err := datasets.Open(cmd.Context(), paths, d.Options)
		bar.end()
		if err != nil {
			return withFlags(err)
		}
		for flag, formats := range formatsOfFlag {
			if cmd.Flags().Changed(flag) && !slices.Contains(formats, set.Format) {
				return errors.Join(fmt.Errorf("--%s is for %s, but the data is read as %s", flag, strings.Join(formats, " and "), set.Format), set.Close())
			}
		}
		return withFlags(errors.Join(body(set), set.Close()))
	})
}

var innerCapital = regexp.MustCompile(`\B[A-Z]`)

// withFlags adds to an error the flags for the options that could fix it.
func withFlags(err error) error {
	var flags []string
	for _, name := range option.In(err) {
		flags = append(flags, "--"+strings.ToLower(innerCapital.ReplaceAllString(string(name), "-$0")))
	}
	if flags == nil {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(flags, ", "))
}
