package dataset

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cairn/cairn/internal/datafile"
)

// Some writers of TSV quote cells as in CSV, and others leave quotation marks as
// text. A row like "Hi"<tab>1 fits both, so the whole file has to decide.

// checkJoined refuses a row whose lines would each be a row without its quotation marks.
func (t *table) checkJoined(row []byte) error {
	lines := 0
	for line := range bytes.SplitSeq(bytes.TrimSuffix(row, []byte{t.eol}), []byte{t.eol}) {
		if lines++; !t.mayNotQuote || t.width(line) != len(t.header) {
			return nil
		}
	}
	return fmt.Errorf("its %d lines could be one row with a quoted cell, or a row each: set Quotes to %q or %q", lines, QuotesEnclose, QuotesAreText)
}

// quoteSettler returns a [recordFile.settle] that turns quoting off if the file needs
// that. The answer is cached as an index, of the row that proves it.
func (t *table) quoteSettler() func(context.Context) error {
	var mu sync.Mutex
	var proof *offsets
	question := *t.file
	question.rule += " stray quote"
	return func(ctx context.Context) (err error) {
		mu.Lock()
		defer mu.Unlock()
		if proof != nil {
			return nil
		}
		entry := question.cache.entry(&question)
		unlock, _ := entry.lock(ctx, maxLockWait)
		defer unlock()
		if proof = entry.load(); proof == nil {
			if proof, err = t.findStrayQuote(ctx); err != nil {
				return err
			}
			entry.store(proof)
		}
		if proof.len() > 0 {
			t.quotes, t.file.rule = false, t.file.rule+" unquoted"
		}
		return nil
	}
}

// findStrayQuote returns the first row that quoting cannot read, if each line has the
// header's width. Otherwise it returns none.
func (t *table) findStrayQuote(ctx context.Context) (*offsets, error) {
	in, content, err := t.file.stream(ctx)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	next := func() ([]byte, error) {
		line, err := in.line()
		if err == nil && in.lines > t.skip && !t.isBlank(line) && t.width(line) != len(t.header) {
			err = t.wrongWidth(t.width(line))
		}
		return line, err
	}
	for found := new(offsets); ; {
		in.begin()
		row, err := next()
		if err == nil && in.lines > t.skip && found.len() == 0 {
			row, err = t.join(row, in.limit, next)
		}
		_, unread := errors.AsType[*datafile.ReadError](err)
		cutOff := in.lines == in.at.line && !bytes.HasSuffix(row, []byte{t.eol})
		switch {
		case errors.Is(err, errAfterQuote), errors.Is(err, errOpenQuote) && !cutOff:
			found.add(in.at.offset)
		case isEnd(err):
			return found, nil
		case unread:
			return nil, err
		case err != nil:
			return new(offsets), nil
		}
	}
}
