package storagetest_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/storagetest"
)

// A flawed back end breaks the contract in one way.
type flawed struct {
	storage.Backend
	flaw string
}

func (f flawed) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	if f.flaw == "creates over a file" {
		return f.Put(ctx, name, write)
	}
	return f.Backend.Create(ctx, name, write)
}

func (f flawed) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	entries, err := f.Backend.List(ctx, dir)
	if f.flaw == "lists out of order" {
		slices.Reverse(entries)
	}
	return entries, err
}

func (f flawed) DeleteAll(ctx context.Context, dir string) error {
	if f.flaw == "panics" {
		panic("no folders here")
	}
	return f.Backend.DeleteAll(ctx, dir)
}

func TestFlawsAreFound(t *testing.T) {
	for flaw, says := range map[string]string{
		"creates over a file": "CreateHasOneWinner: ",
		"lists out of order":  `List: List(".") = ["b" "ab/" "a/"]`,
		"panics":              "Delete: panic: no folders here",
	} {
		testutil.WantError(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) {
			return flawed{storage.FromAfero(afero.NewMemMapFs(), "store"), flaw}, nil
		}), says)
	}
}

func TestAFailureToOpenIsReturned(t *testing.T) {
	refused := errors.New("refused")
	testutil.WantIs(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) { return nil, refused }), refused)
}
