package dataset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/goccy/go-json"

	"github.com/cairn/cairn/internal/datafile/option"
)

// A JSON decoder buffers each value whole, even a value that it skips, and has no limit on size. So this
// file finds the ends of values by their brackets alone. They are validated when they are decoded.

var errJSONCutOff = errors.New("the JSON is cut off")

// A valueScanner finds the end of a value that comes in parts.
type valueScanner struct {
	depth             int
	inString, escaped bool
}

// scan returns how much of a part belongs to the value.
func (s *valueScanner) scan(part []byte) int {
	for i, b := range part {
		switch {
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped, s.inString = b == '\\', b != '"'
		case b == '"':
			s.inString = true
		case b == '{' || b == '[':
			s.depth++
		case s.depth == 0 && strings.IndexByte(",:]}"+blanks, b) >= 0:
			return i
		case b == '}' || b == ']':
			s.depth--
		}
	}
	return len(part)
}

func (s *valueScanner) isOpen() bool { return s.depth > 0 || s.inString }

// firstValue returns the text of a record that is one value.
func (c *charset) firstValue(span []byte) ([]byte, error) {
	n := new(valueScanner).scan(span)
	// What follows the last value of an array goes on to the end of the file.
	if rest := bytes.TrimLeft(span[n:], blanks); len(rest) > 0 && rest[0] != ']' && (rest[0] != ',' || !isBlank(rest[1:])) {
		return nil, errStaleIndex
	}
	return c.toUTF8(span[:n])
}

// A jsonReader walks the outer brackets of a file.
type jsonReader struct {
	*input
	held bytes.Buffer
}

// peek passes white space, and returns the byte after it.
func (r *jsonReader) peek() (byte, error) {
	for {
		part, err := r.Peek(max(r.Buffered(), 1))
		if err != nil {
			return 0, err
		}
		rest := bytes.TrimLeft(part, blanks)
		r.skip(len(part) - len(rest))
		if len(rest) > 0 {
			return rest[0], nil
		}
	}
}

// take reads the next byte after white space, which must be in oneOf.
func (r *jsonReader) take(oneOf string) (byte, error) {
	b, err := r.peek()
	r.begin()
	switch {
	case isEnd(err):
		return 0, errJSONCutOff
	case err != nil:
		return 0, err
	case strings.IndexByte(oneOf, b) < 0:
		return 0, fmt.Errorf("invalid JSON: it has %q in place of %q", b, strings.Split(oneOf, ""))
	}
	r.skip(1)
	return b, nil
}

// more reports whether an array ("[]") or an object ("{}") has another member. With first, it reads the
// opening bracket.
func (r *jsonReader) more(brackets string, first bool) (bool, error) {
	if first {
		if _, err := r.take(brackets[:1]); err != nil {
			return false, err
		}
		if b, _ := r.peek(); b != brackets[1] {
			return true, nil
		}
	}
	b, err := r.take("," + brackets[1:])
	return b == ',', err
}

// value reads the next value. With keep it returns the text, which is valid until the next call.
func (r *jsonReader) value(keep bool) ([]byte, error) {
	if _, err := r.peek(); err != nil && !isEnd(err) {
		return nil, err
	}
	r.begin()
	r.held.Reset()
	for s := new(valueScanner); ; {
		part, err := r.Peek(max(r.Buffered(), 1))
		n := s.scan(part)
		if keep && int64(r.held.Len()+n) > r.limit {
			return nil, r.tooLarge()
		} else if keep {
			r.held.Write(part[:n])
		}
		r.skip(n)
		switch empty := r.offset == r.at.offset; {
		case isEnd(err) && (empty || s.isOpen()):
			return nil, errJSONCutOff
		case err != nil && !isEnd(err):
			return nil, err
		case empty:
			return nil, fmt.Errorf("invalid JSON: it has %q in place of a value", part[0])
		case isEnd(err), n < len(part):
			return r.held.Bytes(), nil
		}
	}
}

// findKey skips the members of an object until it has read a wanted key. With first, it starts before
// the opening brace. It reports false at the object's end.
func (r *jsonReader) findKey(first bool, wanted func(key string) bool) (bool, error) {
	for ; ; first = false {
		if more, err := r.more("{}", first); !more {
			return false, err
		}
		var key string
		text, err := r.value(true)
		if err == nil {
			err = json.Unmarshal(text, &key)
		}
		if err == nil {
			_, err = r.take(":")
		}
		if err != nil || wanted(key) {
			return err == nil, err
		}
		if _, err := r.value(false); err != nil {
			return false, err
		}
	}
}

// enter goes to the array that a [JSONOptions.Field] names.
func (r *jsonReader) enter(field string) error {
	if _, err := r.peek(); err != nil || field == WholeArray {
		return err
	}
	var keys []string
	found, err := r.findKey(true, func(key string) bool {
		keys = append(keys[:min(len(keys), maxKeys)], key)
		return key == field
	})
	if err == nil && !found {
		err = option.Field.Errorf("it has no Field %q, but %q", field, keys)
	}
	return err
}

// leave returns io.EOF if the file ends properly after the array of samples.
func (r *jsonReader) leave(field string) error {
	if field != WholeArray {
		if again, err := r.findKey(false, func(key string) bool { return key == field }); err != nil {
			return err
		} else if again {
			return fmt.Errorf("it has the key %q twice", field)
		}
	}
	if _, err := r.peek(); err != nil {
		return err
	}
	r.begin()
	return option.Field.Errorf("more follows its first value: if each is a sample, set Field to %q", WholeValues)
}

// frameValues makes a record of each value that a [JSONOptions.Field] selects.
func (f *recordFile) frameValues(field string) {
	f.rule = "json " + field
	f.frame = func(in *input) framer {
		r := &jsonReader{input: in}
		if field == WholeValues {
			return r.topValue
		}
		return r.elements(field)
	}
}

func (r *jsonReader) topValue() ([]byte, error) {
	if _, err := r.peek(); err != nil {
		return nil, err
	}
	return r.value(true)
}

func (r *jsonReader) elements(field string) framer {
	started, ended := false, false
	return func() ([]byte, error) {
		if r.resumed && !started {
			started = true
			return r.topValue()
		}
		if ended {
			return nil, io.EOF
		}
		if !started {
			if err := r.enter(field); err != nil {
				return nil, err
			}
		}
		more, err := r.more("[]", !started)
		started = true
		switch {
		case err != nil:
			return nil, err
		case more:
			return r.value(true)
		}
		ended = true
		return nil, r.leave(field)
	}
}
