package main

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/metrics/history"
	"github.com/cairn/cairn/storage"
)

// An encoder writes the rows of cairn metrics. Its writer keeps the first error.
type encoder struct {
	*bufio.Writer
	format   string
	terminal bool
	// names holds each name as the format writes it.
	names  map[string]string
	events series.Events
}

// encoder returns an encoder that has begun its file.
func (j *metricsJob) encoder(w io.Writer) *encoder {
	e := &encoder{Writer: bufio.NewWriterSize(w, 64<<10), format: j.format, terminal: isTerminal(w), names: make(map[string]string)}
	switch {
	case j.format == "tensorboard":
		_, _ = e.Write(e.events.AppendStart(nil))
	case j.format == "csv" && j.spikes > 0:
		_, _ = e.WriteString("step,name,value,first,last,baseline\n")
	case j.format == "csv":
		_, _ = e.WriteString("step,name,value\n")
	}
	return e
}

func (e *encoder) entry(entry history.Entry) error {
	row := e.AvailableBuffer()
	switch {
	case entry.Withdrawn && e.format == "jsonl":
		row = fmt.Appendf(row, `{"withdrawn_after":%d}`+"\n", entry.Step)
	case entry.Withdrawn:
	case e.format == "tensorboard":
		row = e.events.Append(row, entry)
	default:
		row = e.end(e.begin(row, entry))
	}
	_, err := e.Write(row)
	return err
}

func (e *encoder) spike(name string, s series.Spike) {
	row := e.begin(nil, history.Entry{Step: s.Peak.Step, Name: name, Value: s.Peak.Value})
	layout := ",%d,%d,"
	if e.format == "jsonl" {
		layout = `,"first":%d,"last":%d,"baseline":`
	}
	_, _ = e.Write(e.end(e.number(fmt.Appendf(row, layout, s.First, s.Last), s.Baseline)))
}

// begin appends the step, the name and the value of a row.
func (e *encoder) begin(row []byte, entry history.Entry) []byte {
	if e.format == "jsonl" {
		row = append(row, `{"step":`...)
	}
	name, known := e.names[entry.Name]
	if !known {
		name = e.between(entry.Name)
		e.names[entry.Name] = name
	}
	return e.number(append(strconv.AppendInt(row, entry.Step, 10), name...), entry.Value)
}

func (e *encoder) end(row []byte) []byte {
	if e.format == "jsonl" {
		row = append(row, '}')
	}
	return append(row, '\n')
}

// between returns what stands between the step and the value of a metric's rows.
func (e *encoder) between(name string) string {
	var text bytes.Buffer
	if e.format == "jsonl" {
		quoted, _ := json.Marshal(name)
		_ = copyJSON(&text, bytes.NewReader(quoted))
		return `,"name":` + text.String() + `,"value":`
	}
	if e.terminal {
		name = inspect.Escape(name, "")
	}
	w := csv.NewWriter(&text)
	_ = w.WriteAll([][]string{{"", formulaStart.ReplaceAllString(name, "$1'$2"), ""}})
	return strings.TrimSuffix(text.String(), "\n")
}

// formulaStart matches where a spreadsheet would see a formula begin. Some cut cells at semicolons and tabs too.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([\s"]*[=+\-@])`)

// number appends a value. In CSV, one that is not finite has the spelling that pandas reads.
func (e *encoder) number(row []byte, value float64) []byte {
	if e.format == "jsonl" || !math.IsNaN(value) && !math.IsInf(value, 0) {
		return inspect.Number(value).AppendJSON(row)
	}
	return append(row, strings.ToLower(strings.TrimPrefix(fmt.Sprint(value), "+"))...)
}

// replaceOut writes the file of --out whole or not at all, and returns its path.
func (j *metricsJob) replaceOut(write func(io.Writer) error) (path string, _ error) {
	if j.format != "tensorboard" {
		return j.out, writeOut(j.out, write)
	}
	// TensorBoard reads a folder's files in the order of their names, and all as one run.
	suffix := fmt.Sprintf(".cairn-%016x", xxh3.HashString(j.run.Store().String()))
	entries, err := os.ReadDir(j.out)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(j.out, 0o777)
	}
	if err != nil {
		return "", err
	}
	var old []string
	for _, e := range entries {
		if name := e.Name(); strings.Contains(name, "tfevents") && !strings.HasSuffix(name, suffix) {
			return "", fmt.Errorf("%s holds %s, which TensorBoard would mix with this run: use a folder for each run", j.out, name)
		} else if strings.HasSuffix(name, suffix) {
			old = append(old, name)
		}
	}
	// It would also read a temporary file with the final name in its own.
	whole, now := filepath.Join(j.out, "."+suffix), time.Now()
	path = filepath.Join(j.out, fmt.Sprintf("events.out.tfevents.%d.%09d%s", now.Unix(), now.Nanosecond(), suffix))
	if err := storage.WriteFile(whole, write); err != nil {
		return "", err
	}
	for _, name := range slices.DeleteFunc(old, func(name string) bool { return name == filepath.Base(whole) }) {
		err = errors.Join(err, retire(filepath.Join(j.out, name)))
	}
	return path, errors.Join(err, os.Rename(whole, path))
}

// retire empties an event file, and removes one that has long been empty. TensorBoard's
// Python loader stops for good if the file that it is reading vanishes.
func retire(path string) error {
	switch info, err := os.Stat(path); {
	case err != nil:
		return err
	case info.Size() > 0:
		return os.Truncate(path, 0)
	case time.Since(info.ModTime()) > time.Hour:
		return os.Remove(path)
	}
	return nil
}
