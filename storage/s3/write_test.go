package s3_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"runtime"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
)

func TestPartBoundaries(t *testing.T) {
	for size, parts := range map[int]int{s3.MinPartSize: 0, 2 * s3.MinPartSize: 2, 4*s3.MinPartSize + 1: 5} {
		f, b := newFake(t)
		data := noise(size)
		testutil.Must(t, b.Put(t.Context(), "f", func(w io.Writer) error {
			return errors.Join(testutil.Writing(data[:7])(w), testutil.Writing(data[7:])(w))
		}))
		wantFile(t, b, "f", data)
		testutil.Equal(t, f.Count("PUT uploadId"), parts)
	}
}

func TestSmallFileTakesNoPartBuffer(t *testing.T) {
	_, b := newFake(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	put(t, b, "f", noise(100))
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent >= s3.MinPartSize {
		t.Errorf("writing 100 bytes allocated %d", spent)
	}
}

func TestCreateKnowsItsOwnWrite(t *testing.T) {
	for op, data := range map[string][]byte{"PUT": noise(10), "POST uploadId": noise(s3.MinPartSize + 1)} {
		t.Run(op, func(t *testing.T) {
			f, b := newFake(t)
			f.Inject(op, s3test.Refuse(http.StatusServiceUnavailable, "SlowDown"), proxy.LoseAnswer)
			testutil.Must(t, b.Create(t.Context(), "f", testutil.Writing(data)))
			wantFile(t, b, "f", data)

			f.Inject(op, s3test.Refuse(http.StatusInternalServerError, "InternalError"), proxy.LoseAnswer)
			testutil.WantIs(t, b.Create(t.Context(), "f", testutil.Writing(data)), fs.ErrExist)
			testutil.Equal(t, f.Unfinished(), 0)

			f.Inject(op, proxy.LoseAnswer)
			f.Inject("GET", outage(s3test.Refuse(http.StatusServiceUnavailable, ""))...)
			testutil.WantError(t, b.Create(t.Context(), "g", testutil.Writing(data)), "unknown")
		})
	}
}

func TestConflictRepeatsAPutButStartsAnUploadAgain(t *testing.T) {
	f, b := newFake(t)
	conflict, data := s3test.Refuse(http.StatusConflict, "ConditionalRequestConflict"), noise(s3.MinPartSize+1)
	f.Inject("PUT", conflict)
	testutil.Must(t, b.Create(t.Context(), "small", testutil.Writing(nil)))

	f.Inject("POST uploadId", conflict)
	watched := guard.Watch(b, testutil.Quiet)
	testutil.WantIs(t, watched.Create(t.Context(), "large", testutil.Writing(data)), storage.ErrUnavailable)
	testutil.Equal(t, []int{f.Count("POST uploadId"), f.Unfinished()}, []int{1, 0})
	testutil.Must(t, b.Create(t.Context(), "large", testutil.Writing(data)))

	f.Inject("POST uploadId", conflict)
	testutil.WantIs(t, b.Create(t.Context(), "large", testutil.Writing(data)), fs.ErrExist)
}

func TestFailedUploadIsAborted(t *testing.T) {
	data, broken := noise(2*s3.MinPartSize+1), errors.New("broken")
	for want, end := range map[error]func(*s3test.Fake, context.CancelFunc) error{
		broken:           func(*s3test.Fake, context.CancelFunc) error { return broken },
		context.Canceled: func(_ *s3test.Fake, cancel context.CancelFunc) error { cancel(); return nil },
		storage.ErrFull: func(f *s3test.Fake, _ context.CancelFunc) error {
			f.Inject("PUT uploadId", s3test.Refuse(http.StatusForbidden, "QuotaExceeded"))
			return nil
		},
	} {
		f, b := newFake(t)
		ctx, cancel := context.WithCancel(t.Context())
		calls := 0
		testutil.WantIs(t, b.Put(ctx, "f", func(w io.Writer) error {
			calls++
			testutil.Must(t, testutil.Writing(data)(w))
			return end(f, cancel)
		}), want)
		cancel()
		testutil.Equal(t, []int{calls, f.Count("POST uploads"), f.Unfinished()}, []int{1, 1, 0})
		wantList(t, b, ".")
	}
}

func TestPanicAbortsUpload(t *testing.T) {
	f, b := newFake(t)
	defer func() {
		testutil.Equal(t, recover(), any("broken"))
		testutil.Equal(t, []int{f.Count("POST uploads"), f.Unfinished()}, []int{1, 0})
	}()
	_ = b.Put(t.Context(), "f", func(w io.Writer) error {
		_, _ = w.Write(noise(s3.MinPartSize + 1))
		panic("broken")
	})
}

func TestCloneInParts(t *testing.T) {
	f, b := newFake(t)
	cloner, data := b.(storage.Cloner), noise(2500)
	s3.SetCopySize(b, 1000)
	put(t, b, "a", data)
	f.Inject("PUT uploadId", proxy.LoseAnswer)
	testutil.Must(t, cloner.Clone(t.Context(), "a", "b"))
	wantFile(t, b, "b", data)
	testutil.Equal(t, f.Count("PUT uploadId"), 4)
	testutil.WantIs(t, cloner.Clone(t.Context(), "a", "b"), fs.ErrExist)

	f.Inject("POST uploads", func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		if err := b.Put(r.Context(), "a", testutil.Writing(noise(2501))); err != nil {
			t.Error(err)
		}
		serve(w)
	})
	testutil.WantError(t, cloner.Clone(t.Context(), "a", "c"), "PreconditionFailed")
	wantList(t, b, ".", storage.Entry{Name: "a"}, storage.Entry{Name: "b"})
}

func TestSweepStaysInItsFolder(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "a/done", noise(1))
	client := s3test.Client(t)
	for _, key := range []string{"run/a/1", "run/a/1", "run/a/sub/2", "run/ab/3", "other/a/4"} {
		_, err := client.CreateMultipartUpload(t.Context(), &awss3.CreateMultipartUploadInput{Bucket: new("bucket"), Key: &key})
		testutil.Must(t, err)
	}
	testutil.Must(t, b.(storage.Sweeper).Sweep(t.Context(), "a"))
	testutil.Equal(t, f.Unfinished(), 2)
	wantFile(t, b, "a/done", noise(1))
	testutil.Must(t, b.DeleteAll(t.Context(), "ab"))
	testutil.Equal(t, f.Unfinished(), 1)
}
