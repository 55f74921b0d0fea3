package s3_test

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
	"github.com/cairn/cairn/storage/storagetest"
)

var dialects = map[string]struct {
	url, host string
	mock      proxy.Fault
}{
	"Google":    {"s3+gcs://bucket/run", "127.0.0.1", s3test.Google},
	"Alibaba":   {"s3+oss://bucket/run", "localhost", s3test.Alibaba},
	"CoreWeave": {"s3+virtual://bucket/run", "localhost", s3test.VirtualHost},
	"Express":   {"s3://" + s3test.ExpressBucket + "/run", "127.0.0.1", s3test.Express},
}

func openDialect(t *testing.T, name string) (*s3test.Fake, storage.Backend) {
	d := dialects[name]
	f := s3test.StartFake(t, d.mock)
	s3test.Setenv(t, strings.Replace(f.URL, "127.0.0.1", d.host, 1))
	b, err := s3.OpenAt(t.Context(), strings.TrimPrefix(f.URL, "http://"), d.url, smallParts)
	testutil.Must(t, err)
	testutil.Equal(t, b.String(), d.url)
	s3.Hurry(b, time.Minute)
	return f, b
}

func TestDialectsKeepTheContract(t *testing.T) {
	testutil.Slow(t)
	for name := range dialects {
		t.Run(name, func(t *testing.T) {
			testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) {
				_, b := openDialect(t, name)
				return b, nil
			}))
		})
	}
}

func TestDialectsCreateLargeFilesOnce(t *testing.T) {
	data := noise(s3.MinPartSize + 1)
	for name := range dialects {
		t.Run(name, func(t *testing.T) {
			f, b := openDialect(t, name)
			f.Inject("POST uploadId", proxy.LoseAnswer)
			f.Inject("PUT", proxy.LoseAnswer)
			testutil.Must(t, b.Create(t.Context(), "f", testutil.Writing(data)))
			testutil.WantIs(t, b.Create(t.Context(), "f", testutil.Writing(noise(s3.MinPartSize+2))), fs.ErrExist)
			wantFile(t, b, "f", data)

			s3.SetCopySize(b, s3.MinPartSize)
			testutil.Must(t, b.(storage.Cloner).Clone(t.Context(), "f", "g"))
			wantFile(t, b, "g", data)
			testutil.Equal(t, f.Keys(), []string{"run/f", "run/g"})
			testutil.Equal(t, f.Unfinished(), 0)
		})
	}
}

func TestSweepRemovesWhatGoogleStaged(t *testing.T) {
	f, b := openDialect(t, "Google")
	f.Inject("DELETE", s3test.Refuse(http.StatusForbidden, "AccessDenied"))
	testutil.Must(t, b.Create(t.Context(), "d/f", testutil.Writing(noise(s3.MinPartSize+1))))
	wantList(t, b, "d", storage.Entry{Name: "f"})
	testutil.Equal(t, len(f.Keys()), 2)
	testutil.Must(t, b.(storage.Sweeper).Sweep(t.Context(), "d"))
	testutil.Equal(t, f.Keys(), []string{"run/d/f"})
}

// A recorder stands in for the network, and keeps the last request.
type recorder struct{ last *http.Request }

func (r *recorder) Do(req *http.Request) (*http.Response, error) {
	r.last = req
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestTheEndpointImpliesTheDialect(t *testing.T) {
	for _, c := range []struct {
		endpoint             string
		pathStyle            bool
		host, condition, url string
	}{
		{"https://storage.googleapis.com", true, "storage.googleapis.com", "X-Goog-If-Generation-Match", "s3://bucket"},
		{"https://oss-cn-beijing.aliyuncs.com", true, "bucket.oss-cn-beijing.aliyuncs.com", "X-Oss-Forbid-Overwrite", "s3://bucket"},
		{"https://cwobject.com", true, "bucket.cwobject.com", "If-None-Match", "s3://bucket"},
		{"http://cwlota.com:80", true, "bucket.cwlota.com", "If-None-Match", "s3://bucket"},
		{"https://store.example", true, "store.example", "If-None-Match", "s3://bucket"},
		{"https://store.example", false, "bucket.store.example", "If-None-Match", "s3+virtual://bucket"},
	} {
		network := new(recorder)
		client := awss3.New(awss3.Options{Region: "auto", BaseEndpoint: &c.endpoint, UsePathStyle: c.pathStyle, Credentials: aws.AnonymousCredentials{}, HTTPClient: network})
		b, err := s3.New(client, "bucket", "", s3.Options{})
		testutil.Must(t, err)
		testutil.Must(t, b.Create(t.Context(), "f", testutil.Writing(nil)))
		testutil.Equal(t, []string{network.last.URL.Hostname(), b.String()}, []string{c.host, c.url})
		if network.last.Header.Get(c.condition) == "" {
			t.Errorf("%s was sent no %s", c.endpoint, c.condition)
		}
	}
}

func TestPublicBucketNeedsNoCredentials(t *testing.T) {
	var public atomic.Bool
	s3test.StartFake(t, func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		if signed := r.Header.Get("Authorization") != ""; public.Load() && (signed || r.Method != http.MethodGet) {
			s3test.Refuse(http.StatusForbidden, "AccessDenied")(w, r, serve)
			return
		}
		serve(w)
	})
	owner, err := storage.Open(t.Context(), "s3://bucket")
	testutil.Must(t, err)
	put(t, owner, "f", noise(10))
	public.Store(true)

	// The search ends at a mock of the metadata server, which has no role.
	var asked atomic.Int32
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		http.NotFound(w, r)
	}))
	defer metadata.Close()
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	b, err := storage.Open(t.Context(), "s3://bucket")
	testutil.Must(t, err)
	wantList(t, b, ".", storage.Entry{Name: "f"})
	once := asked.Load()
	wantFile(t, b, "f", noise(10))
	testutil.Equal(t, asked.Load(), once)

	err = b.Put(t.Context(), "g", testutil.Writing(nil))
	testutil.WantError(t, err, "no credentials were found")
	testutil.Equal(t, errors.Is(err, fs.ErrPermission), true)
	wantFile(t, b, "f", noise(10))
	testutil.Equal(t, asked.Load() > once, true)
}
