package dataset

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/goccy/go-json"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

// maxKeys is how many keys of an object are remembered for a message.
const maxKeys = 32

// A jsonLayout describes a file's first value. If the file has only one line, that value may be a single
// sample, as in a last shard, or it may hold all the samples.
type jsonLayout struct {
	file       *recordFile
	singleLine bool
	// byColumns is set if the value starts like a table in pandas' default orientation.
	byColumns bool
	// keys are the object's keys, or just WholeArray for an array. lists are the keys that may hold the
	// samples.
	keys, lists []string
}

// detectJSONLayout sets how a file is cut into records. The layout is nil if JSONOptions.Field decides.
func (f *recordFile) detectJSONLayout(ctx context.Context, head []byte, opts JSONOptions) (*jsonLayout, error) {
	text, err := f.detectCharset(head, opts.Encoding)
	if err != nil {
		return nil, err
	}
	first, rest, _ := bytes.Cut(bytes.TrimLeft(text, blanks), []byte{f.text.eol})
	first, rest = bytes.TrimRight(first, blanks), bytes.TrimLeft(rest, blanks)
	spans, isArray := spansLines(first, rest, f.text.eol), bytes.HasPrefix(first, []byte("["))
	l := &jsonLayout{file: f, singleLine: len(rest) == 0}
	switch {
	case opts.Field != "" && (opts.Field != WholeValues || spans):
		f.frameValues(opts.Field)
		return nil, nil
	case opts.Field == "" && isArray && (spans || l.singleLine && datafile.Extension(f.Name) == ".json"):
		f.frameValues(WholeArray)
		l.keys = []string{WholeArray}
		return l, nil
	}
	f.frameLines("jsonl", isBlank)
	if opts.Field != "" {
		return nil, nil
	}

	if len(head) == headSize && (l.singleLine || spans) {
		err = l.readPastHead(ctx)
	} else {
		l.read(&input{Reader: bufio.NewReaderSize(bytes.NewReader(text), len(text)), limit: f.limit})
	}
	if err == nil && spans {
		err = l.ambiguityError()
	}
	return l, err
}

// spansLines reports whether the first value continues below its first line. A truncated line is
// different: it has a whole value below it.
func spansLines(first, rest []byte, eol byte) bool {
	var s valueScanner
	s.scan(first)
	if s.depth == 0 || s.inString || len(rest) == 0 {
		return false
	}
	second, rest, _ := bytes.Cut(rest, []byte{eol})
	return len(first) == 1 || !json.Valid(second) || bytes.IndexAny(bytes.TrimLeft(rest, blanks), ",]}") == 0
}

// readPastHead is read for a first value that is longer than the head. It reads at most MaxRecord bytes.
func (l *jsonLayout) readPastHead(ctx context.Context) error {
	in, content, err := l.file.stream(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	lines := &lineCounter{eol: l.file.text.eol}
	first := &input{Reader: bufio.NewReaderSize(io.TeeReader(io.LimitReader(in, in.limit), lines), bufferSize), limit: in.limit}
	l.read(first)
	_, err = (&jsonReader{input: first}).peek()
	l.singleLine = lines.nonBlank < 2
	if isEnd(err) {
		return nil
	}
	return err
}

// A lineCounter counts the lines that are not blank.
type lineCounter struct {
	eol      byte
	nonBlank int
	counted  bool // the line that is being written
}

func (c *lineCounter) Write(p []byte) (int, error) {
	for line := range bytes.SplitAfterSeq(p, []byte{c.eol}) {
		if !c.counted && !isBlank(line) {
			c.nonBlank, c.counted = c.nonBlank+1, true
		}
		c.counted = c.counted && !bytes.HasSuffix(line, []byte{c.eol})
	}
	return len(p), nil
}

// read collects the keys of the first value. It stops at invalid JSON, which is reported when the sample
// is read.
func (l *jsonLayout) read(in *input) {
	r, isChat := &jsonReader{input: in}, false
	extension := datafile.Extension(l.file.Name)
	addKey := func(key string) bool {
		if len(l.keys) < maxKeys {
			l.keys = append(l.keys, key)
		}
		if ahead, _ := r.Peek(min(r.Size(), 64)); len(l.keys) == 1 && extension == ".json" && columnStart.Match(ahead) {
			l.byColumns = true
		}
		if b, _ := r.peek(); b != '[' || len(l.lists) == maxKeys {
			return false
		}
		ahead, _ := r.Peek(r.Size())
		item := bytes.TrimLeft(ahead[1:], blanks)
		isChat = isChat || isChatMessage(item[:new(valueScanner).scan(item)])
		// In a file that is named as JSON Lines, a list of plain values is tokens or tags, not samples.
		if bytes.HasPrefix(item, []byte("{")) || key == "data" || extension != ".jsonl" && extension != ".ndjson" {
			l.lists = append(l.lists, key)
		}
		return false
	}
	if b, _ := r.peek(); b == '[' {
		addKey(WholeArray)
		_, _ = r.value(false)
	} else {
		_, _ = r.findKey(true, addKey)
	}
	if isChat {
		l.lists = nil
	}
}

var columnStart = regexp.MustCompile(`^\s*\{\s*"\d+"\s*:`)

// isChatMessage recognises a message of a conversation, which is a part of one sample.
func isChatMessage(text []byte) bool {
	var turn struct{ Role, From string }
	return json.Unmarshal(text, &turn) == nil &&
		slices.Contains([]string{"system", "developer", "user", "human", "assistant", "gpt"}, cmp.Or(turn.Role, turn.From))
}

func (l *jsonLayout) ambiguityError() error {
	switch {
	case slices.Contains(l.keys, WholeArray):
		return option.Field.Errorf("it is one JSON array: set Field to %q if that holds the samples, or to %q if it is one", WholeArray, WholeValues)
	case l.byColumns:
		return option.Field.Errorf(`it looks like a table by columns, as pandas writes it: save it with orient="records", or set Field to %q if it is one sample`, WholeValues)
	case l.lists != nil:
		return option.Field.Errorf("it is one JSON object, with arrays in %q: set Field to the key that holds the samples, or to %q if the object is one", l.lists, WholeValues)
	}
	return option.Field.Errorf("it is a JSON object on several lines, with the keys %q: set Field to %q if such an object is a sample", l.keys, WholeValues)
}

// checkLayouts refuses a one-line file whose value may hold the samples. The value counts as one sample
// if it shares a key with the lines of other files, or if structKeys has the keys of all its lists.
func checkLayouts(layouts []*jsonLayout, structKeys []string) error {
	rowKeys := make(map[string]bool)
	for _, l := range layouts {
		for _, key := range l.keys {
			rowKeys[key] = rowKeys[key] || l.file.lineBased && !l.singleLine
		}
	}
	slices.SortFunc(layouts, func(a, b *jsonLayout) int { return a.file.number - b.file.number })
	for _, l := range layouts {
		isRow := slices.ContainsFunc(l.keys, func(key string) bool { return rowKeys[key] })
		mayHold := l.byColumns || slices.ContainsFunc(l.lists, func(key string) bool { return !hasKey(structKeys, key) })
		// A file that would be read as an array is ambiguous if other files have an array on each line.
		if l.singleLine && (l.file.lineBased && mayHold && !isRow || !l.file.lineBased && isRow) {
			return fmt.Errorf("%s: %w", l.file.Name, l.ambiguityError())
		}
	}
	return nil
}
