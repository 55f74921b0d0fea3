package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/storage"
)

// An output prints a command's result, as text or as JSON.
type output struct {
	cmd  *cobra.Command
	json bool
}

// withOutput gives a command its --json flag.
func withOutput(cmd *cobra.Command) *output {
	out := &output{cmd: cmd}
	cmd.Flags().BoolVar(&out.json, "json", false, "print JSON")
	return out
}

// show prints a result as JSON, or else through text.
func show[T any](out *output, result T, text func(*table, T)) error {
	if out.json {
		data, err := json.MarshalIndent(result, "", "  ")
		if err != nil {
			return err
		}
		return copyJSON(out.cmd.OutOrStdout(), bytes.NewReader(append(data, '\n')))
	}
	t := newTable(out.cmd.OutOrStdout())
	text(t, result)
	return t.w.Flush()
}

// copyJSON is writeJSON for streams without buffers.
func copyJSON(dst io.Writer, src io.Reader) error {
	w := bufio.NewWriter(dst)
	return errors.Join(writeJSON(w, bufio.NewReader(src)), w.Flush())
}

// writeJSON copies JSON, and escapes the characters that JSON allows in a string but
// that a terminal would act on. It leaves the errors of w for its Flush.
func writeJSON(w *bufio.Writer, src io.RuneReader) error {
	for {
		switch r, _, err := src.ReadRune(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case r == '\n' || r == '\t' || unicode.IsGraphic(r):
			_, _ = w.WriteRune(r)
		case r == '\r': // JSON allows it only as white space.
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		}
	}
}

// writeOut writes the file of an --out whole or not at all, through a symbolic link if it is one.
// A device or a pipe is written to, since it must not be replaced.
func writeOut(path string, write func(io.Writer) error) error {
	if isStream(path) {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return storage.WriteFile(path, write)
}

func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// A table aligns the cells of adjacent rows.
type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer) *table { return &table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = inspect.Escape(cell, "")
	}
	fmt.Fprintln(t.w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// printable keeps names from a run from sending commands to the terminal.
func printable(text string) string { return inspect.Escape(text, "\n\t") }

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// progressLogger writes lines without a time, which terminals do not need and
// schedulers add.
func progressLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}
