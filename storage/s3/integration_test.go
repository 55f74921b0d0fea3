//go:build integration

package s3_test

import (
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
)

// Package bucket has the tests that all object stores share.
func TestIntegrationSeaweedFS(t *testing.T) {
	url := s3test.Start(t)
	client, bucket := s3test.Client(t), strings.TrimPrefix(url, "s3://")
	open := func(t *testing.T) storage.Backend {
		b, err := s3.Open(t.Context(), url+"/"+t.Name(), s3.Options{})
		testutil.Must(t, err)
		return b
	}
	uploads := func(t *testing.T) (names []string) {
		out, err := client.ListMultipartUploads(t.Context(), &awss3.ListMultipartUploadsInput{Bucket: &bucket, Prefix: new(t.Name())})
		testutil.Must(t, err)
		for _, u := range out.Uploads {
			names = append(names, strings.TrimPrefix(*u.Key, t.Name()+"/"))
		}
		return names
	}

	t.Run("RacingCreates", func(t *testing.T) {
		b, errs := open(t), make([]error, 3)
		var racers sync.WaitGroup
		for i := range errs {
			racers.Go(func() { errs[i] = b.Create(t.Context(), "f", testutil.Writing([]byte("the same bytes"))) })
		}
		racers.Wait()
		losers := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		testutil.Equal(t, len(losers), 2)
		for _, err := range losers {
			testutil.WantIs(t, err, fs.ErrExist)
		}
	})

	t.Run("Multipart", func(t *testing.T) {
		b, data := open(t), noise(20<<20)
		testutil.Must(t, b.Create(t.Context(), "f", testutil.Writing(data)))
		testutil.WantIs(t, b.Create(t.Context(), "f", testutil.Writing(data[1:])), fs.ErrExist)
		wantFile(t, b, "f", data)
		testutil.Equal(t, uploads(t), nil)

		f, err := b.Open(t.Context(), "f")
		testutil.Must(t, err)
		defer f.Close()
		put(t, b, "f", make([]byte, len(data)))
		_, err = readAll(f)
		testutil.WantError(t, err, "replaced")
	})

	t.Run("Clone", func(t *testing.T) {
		b, data := open(t), noise(12<<20)
		cloner := b.(storage.Cloner)
		put(t, b, "a é+%", data)
		testutil.Must(t, cloner.Clone(t.Context(), "a é+%", "whole"))
		s3.SetCopySize(b, s3.MinPartSize)
		testutil.Must(t, cloner.Clone(t.Context(), "a é+%", "parts"))
		testutil.WantIs(t, cloner.Clone(t.Context(), "whole", "parts"), fs.ErrExist)
		testutil.Must(t, b.Delete(t.Context(), "a é+%"))
		wantFile(t, b, "whole", data)
		wantFile(t, b, "parts", data)
	})

	t.Run("MissingBucket", func(t *testing.T) {
		b, err := s3.Open(t.Context(), "s3://absent/run", s3.Options{})
		testutil.Must(t, err)
		_, err = b.Open(t.Context(), "f")
		testutil.WantError(t, err, "bucket does not exist")
		_, err = b.List(t.Context(), ".")
		testutil.WantError(t, err, "bucket does not exist")
	})

	t.Run("WrongSecret", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
		_, err := open(t).List(t.Context(), ".")
		testutil.WantIs(t, err, fs.ErrPermission)
	})
}
