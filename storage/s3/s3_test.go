package s3_test

import (
	"errors"
	"io/fs"
	"net/http"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
	"github.com/cairn/cairn/storage/storagetest"
)

func TestContract(t *testing.T) {
	testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) {
		newFake(t)
		return s3.Open(t.Context(), "s3://bucket", s3.Options{})
	}))
}

func TestOpenChecksItsArguments(t *testing.T) {
	newFake(t)
	for url, want := range map[string]string{"s3://b/": "s3://b", "s3://b/x/y/": "s3://b/x/y", "s3://b/50% x": "s3://b/50% x"} {
		b, err := s3.Open(t.Context(), url, s3.Options{})
		testutil.Must(t, err)
		testutil.Equal(t, b.String(), want)
	}
	for url, want := range map[string]string{"b/x": "form", "s3:///x": "bucket", "s3://k:s@b": "bucket", "s3://b/../x": "prefix", "s3://b//x": "prefix"} {
		_, err := s3.Open(t.Context(), url, s3.Options{})
		testutil.WantError(t, err, want)
	}
	for want, opts := range map[string]s3.Options{"PartSize": {PartSize: 1}, "ParallelParts": {ParallelParts: -1}} {
		_, err := s3.New(s3test.Client(t), "bucket", "", opts)
		testutil.WantError(t, err, want)
	}
}

func wantNoAbsence(t *testing.T, err error, phrase string) {
	t.Helper()
	testutil.WantError(t, err, phrase)
	if errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v passes for a missing file", err)
	}
}

func TestMissingBucketIsNotAMissingFile(t *testing.T) {
	newFake(t)
	ctx := t.Context()
	b, err := s3.Open(ctx, "s3://absent/run", s3.Options{})
	testutil.Must(t, err)
	_, openErr := b.Open(ctx, "f")
	_, listErr := b.List(ctx, ".")
	for _, err := range []error{
		openErr, listErr, b.Create(ctx, "f", testutil.Writing(nil)), b.Delete(ctx, "f"), b.DeleteAll(ctx, "d"),
		b.(storage.Cloner).Clone(ctx, "f", "g"), b.(storage.Sweeper).Sweep(ctx, "."),
	} {
		wantNoAbsence(t, err, "bucket does not exist")
	}
}

func TestRefusalsAreNotAbsence(t *testing.T) {
	f, b := newFake(t)
	f.Inject("GET", s3test.Refuse(http.StatusForbidden, "AccessDenied"), s3test.Refuse(http.StatusNotFound, ""))
	_, err := b.Open(t.Context(), "f")
	wantNoAbsence(t, err, "AccessDenied")
	testutil.WantIs(t, err, fs.ErrPermission)
	_, err = b.Open(t.Context(), "f")
	wantNoAbsence(t, err, "404")

	for page, want := range map[string]string{"<html></html>": "not an S3 listing", "<R><IsTruncated>true</IsTruncated></R>": "cut a listing short"} {
		f.Inject("GET list-type", reply(page))
		_, err = b.List(t.Context(), ".")
		wantNoAbsence(t, err, want)
	}
}

func TestListingIsPagedAndSortedByName(t *testing.T) {
	_, b := newFake(t)
	for _, name := range []string{"d/a-1", "d/a/x", "d/a +%", "d/b\x01", "d/c"} {
		put(t, b, name, nil)
	}
	wantList(t, b, "d", []storage.Entry{{Name: "a", IsDir: true}, {Name: "a +%"}, {Name: "a-1"}, {Name: "b\x01"}, {Name: "c"}}...)
	testutil.Must(t, b.DeleteAll(t.Context(), "d"))
	wantList(t, b, ".")
}

func TestDeleteAllChecksEachKey(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "d/f", nil)
	failKey := func(code string) proxy.Fault {
		return reply("<R><Error><Key>run/d/f</Key><Code>" + code + "</Code></Error></R>")
	}
	f.Inject("POST delete", failKey("AccessDenied"), failKey("InternalError"))
	testutil.WantError(t, b.DeleteAll(t.Context(), "d"), "run/d/f", "AccessDenied")
	testutil.Must(t, b.DeleteAll(t.Context(), "d"))
	wantList(t, b, ".")
}
