package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/datasets"
)

func dataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Look into a data set",
		Long: `Look into a data set.

A PATH is a file, a folder, a glob, or a pattern with braces, on this machine or
as a URL, such as s3://bucket/train-*.bin or hf://datasets/owner/name. Ids and
fingerprints are those of a trainer that opens the same files with the same
options.`,
		Example: "  cairn data info train.jsonl\n  cairn data cat train.jsonl --ids 17,4093",
		Args:    cobra.NoArgs,
		RunE:    help,
	}
	cmd.AddCommand(dataInfoCommand(), dataCatCommand())
	return cmd
}

func dataInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info PATH...",
		Short: "Print a data set's format, shards, samples and fingerprint",
		Long: `Print a data set's format, shards, samples and fingerprint.

This reads all of the data once, and caches the index, counts and hashes that a
trainer would.`,
		Example: "  cairn data info 'c4/train-{00000..01023}.json.gz'\n  cairn data info train.bin --seq-len 1024 --json",
		Args:    cobra.MinimumNArgs(1),
	}
	out := withOutput(cmd)
	workOnData(cmd, func() error { return nil }, func(set *datasets.Set) error {
		bar := newProgress(cmd, "counting", false)
		info, err := set.Info(cmd.Context(), bar.set)
		bar.end()
		if err != nil {
			return err
		}
		return show(out, info, printDataInfo)
	})
	return cmd
}

func printDataInfo(t *table, info datasets.Info) {
	access := "in any order"
	if !info.Indexed {
		access = "as a stream"
	}
	t.row("format", info.Format)
	t.row("shards", fmt.Sprint(info.Shards))
	t.row("samples", fmt.Sprint(info.Samples))
	t.row("read", access)
	t.row("fingerprint", info.Fingerprint)
}

func dataCatCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cat PATH...",
		Short: "Print samples as JSON Lines",
		Long: `Print samples as JSON Lines: all, a range, or those with the ids that
'cairn dump --batches' shows. For an id with a source, such as web:4093, PATH is the
data of that part.

Ids count from 0. In compressed files, sample n of file f has the id
f × 10,000,000,000 + n. Bytes that are not text come as {"base64": "..."}.`,
		Example: "  cairn data cat train.jsonl --ids 17,4093\n  cairn data cat shards/ --range 0:10 --with-ids",
		Args:    cobra.MinimumNArgs(1),
	}
	flags := cmd.Flags()
	var samples sampleList
	flags.Var(&samples, "ids", "print the samples with these `IDS`, in this order")
	span := flags.String("range", ":", "print the samples with ids `FROM:TO`, without TO itself")
	withIDs := flags.Bool("with-ids", false, `print each as {"id": ..., "sample": ...}`)
	flags.Bool("json", true, "print JSON, as this command always does")
	cmd.MarkFlagsMutuallyExclusive("ids", "range")

	var from, to int64
	var ids []int64
	check := func() (err error) {
		ids, err = samples.idsInOneSet()
		if err == nil {
			from, to, err = parseRange(*span)
		}
		return err
	}
	workOnData(cmd, check, func(set *datasets.Set) (err error) {
		w := &sampleWriter{Writer: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), withIDs: *withIDs}
		if flags.Changed("ids") {
			err = set.IDs(cmd.Context(), ids, w.print)
		} else {
			err = set.Range(cmd.Context(), from, to, w.print)
		}
		return cmp.Or(err, w.Flush())
	})
	return cmd
}

func parseRange(text string) (from, to int64, err error) {
	first, last, ok := strings.Cut(text, ":")
	from, fromErr := strconv.ParseInt(cmp.Or(first, "0"), 10, 64)
	to, toErr := strconv.ParseInt(cmp.Or(last, fmt.Sprint(int64(math.MaxInt64))), 10, 64)
	if !ok || errors.Join(fromErr, toErr) != nil || from < 0 || to < from {
		return 0, 0, fmt.Errorf("--range is %q: it must be FROM:TO, as in 0:10, 100: or :5", text)
	}
	return from, to, nil
}

type sampleWriter struct {
	*bufio.Writer
	withIDs bool
	compact bytes.Buffer
}

func (w *sampleWriter) print(id int64, sample json.RawMessage) error {
	w.compact.Reset()
	if err := json.Compact(&w.compact, sample); err != nil {
		return fmt.Errorf("sample %d: %w", id, err)
	}
	if w.withIDs {
		fmt.Fprintf(w, `{"id":%d,"sample":`, id)
	}
	// JSON allows some of the characters that terminals take for commands.
	for text := w.compact.Bytes(); len(text) > 0; {
		i := bytes.IndexFunc(text, unicode.IsControl)
		if i < 0 {
			_, _ = w.Write(text)
			break
		}
		r, size := utf8.DecodeRune(text[i:])
		fmt.Fprintf(w, `%s\u%04x`, text[:i], r)
		text = text[i+size:]
	}
	if w.withIDs {
		_ = w.WriteByte('}')
	}
	return w.WriteByte('\n') // The writer keeps its first error.
}
