//go:build integration

package s3_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
	"github.com/cairn/cairn/storage/storagetest"
)

// A turnTaker sends one PUT at a time. SeaweedFS makes those that meet on a key
// sleep ever longer, which stretches the conformance suite's races to minutes.
// RacingCreates has a real race of a size that it can bear.
type turnTaker struct {
	client awss3.HTTPClient
	mu     sync.Mutex
}

func (c *turnTaker) Do(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodPut {
		c.mu.Lock()
		defer c.mu.Unlock()
	}
	return c.client.Do(req)
}

func TestSeaweedFS(t *testing.T) {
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

	t.Run("Contract", func(t *testing.T) {
		var opened int
		testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) {
			polite := awss3.New(client.Options(), func(o *awss3.Options) { o.HTTPClient = &turnTaker{client: o.HTTPClient} })
			opened++
			return s3.New(polite, bucket, fmt.Sprint(t.Name(), "/", opened), s3.Options{})
		}))
	})

	t.Run("RacingCreates", func(t *testing.T) {
		b, errs := open(t), make([]error, 3)
		var racers sync.WaitGroup
		for i := range errs {
			racers.Go(func() { errs[i] = b.Create(t.Context(), "f", content([]byte("the same bytes"))) })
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
		testutil.Must(t, b.Create(t.Context(), "f", content(data)))
		testutil.WantIs(t, b.Create(t.Context(), "f", content(data[1:])), fs.ErrExist)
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

	t.Run("Sweep", func(t *testing.T) {
		b := open(t)
		put(t, b, "a/done", noise(1))
		for _, name := range []string{"a/1", "a/sub/2", "ab/3"} {
			_, err := client.CreateMultipartUpload(t.Context(), &awss3.CreateMultipartUploadInput{Bucket: &bucket, Key: new(t.Name() + "/" + name)})
			testutil.Must(t, err)
		}
		testutil.Must(t, b.(storage.Sweeper).Sweep(t.Context(), "a"))
		testutil.Equal(t, uploads(t), []string{"ab/3"})
		wantFile(t, b, "a/done", noise(1))
		testutil.Must(t, b.DeleteAll(t.Context(), "ab"))
		testutil.Equal(t, uploads(t), nil)
	})

	t.Run("LongListing", func(t *testing.T) {
		b := open(t)
		var want []storage.Entry
		var puts errgroup.Group
		puts.SetLimit(8)
		for i := range 1100 {
			name := fmt.Sprintf("%04d é+%%", i)
			want = append(want, storage.Entry{Name: name})
			puts.Go(func() error { return b.Put(t.Context(), "d/"+name, content(nil)) })
		}
		testutil.Must(t, puts.Wait())
		wantList(t, b, "d", want...)
		testutil.Must(t, b.DeleteAll(t.Context(), "d"))
		wantList(t, b, "d")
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
