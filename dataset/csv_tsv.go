package dataset

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
	"github.com/cairn/cairn/internal/format/wire"
)

// Some writers of TSV quote cells as in CSV, and others leave quotation marks as
// text. A row like "Hi"<tab>1 fits both, so the whole file has to decide.

// checkJoined refuses a row of several lines if each line would be a valid row with its quotation marks
// as text.
func (t *table) checkJoined(row []byte) error {
	lines := 0
	for line := range bytes.SplitSeq(row, []byte{t.eol}) {
		lines++
		if !t.quotesMayBeText || t.width(line) != len(t.header) {
			return nil
		}
	}
	return option.Quotes.Errorf("its %d lines could be one row with a quoted cell, or a row each: set Quotes to %q or %q", lines, QuotesEnclose, QuotesAreText)
}

// quoteResolver returns a [recordFile.resolve] that turns quoting off if the file can only be read so.
func (t *table) quoteResolver() func(context.Context) error {
	var mu sync.Mutex
	var resolved bool
	return func(ctx context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		if resolved {
			return nil
		}
		result, err := t.file.Cached(ctx, "looking for quotation marks", t.file.cacheKey("stray quote"), func(ctx context.Context) ([]byte, error) {
			found, err := t.hasStrayQuote(ctx)
			return wire.AppendBool(nil, found), err
		})
		resolved = err == nil
		if wire.NewReader(result).Bool() {
			t.quotes, t.file.rule = false, t.file.rule+" unquoted"
		}
		return err
	}
}

// hasStrayQuote reports whether some row is invalid with quoting, while every line has the header's
// width.
func (t *table) hasStrayQuote(ctx context.Context) (bool, error) {
	in, content, err := t.file.stream(ctx)
	if err != nil {
		return false, err
	}
	defer content.Close()
	next := func() ([]byte, error) {
		line, err := in.line()
		if err == nil && in.lines > t.skip && !t.isBlank(line) && t.width(line) != len(t.header) {
			err = t.wrongWidth(t.width(line))
		}
		return line, err
	}
	var row []byte
	for found := false; ; {
		in.begin()
		line, err := next()
		cutOff := !bytes.HasSuffix(line, []byte{t.eol})
		if err == nil && in.lines > t.skip && !found && bytes.IndexByte(line, '"') >= 0 {
			row, err = t.join(row, line, in.limit, next)
		}
		_, unread := errors.AsType[*datafile.ReadError](err)
		switch {
		case errors.Is(err, errAfterQuote), errors.Is(err, errOpenQuote) && !cutOff:
			found = true
		case isEnd(err):
			return found, nil
		case unread:
			return false, err
		case err != nil:
			return false, nil
		}
	}
}
