package option_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/cairn/cairn/internal/datafile/option"
	"github.com/cairn/cairn/internal/testutil"
)

func TestOptionsAreFoundThroughAnyWrapping(t *testing.T) {
	inner := option.Header.Or(option.HeaderLine).Errorf("inner: %w", io.EOF)
	err := fmt.Errorf("file: %w", errors.Join(option.MaxRecord.Errorf("outer: %w", inner), option.Quotes.Errorf("beside")))
	testutil.Equal(t, option.In(err), option.Names{option.Header, option.HeaderLine, option.MaxRecord, option.Quotes})
	testutil.Equal(t, errors.Is(err, io.EOF), true)
}

func TestTheTextOfAnErrorNamesNoOption(t *testing.T) {
	testutil.Equal(t, len(option.In(errors.New("open Sales Header.csv: no such file"))), 0)
}
