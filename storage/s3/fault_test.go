package s3_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/s3"
)

var smallParts = s3.Options{PartSize: s3.MinPartSize, ParallelParts: 2}

// newFake returns a fake and a hurried back end for its prefix "run".
func newFake(t *testing.T) (*s3test.Fake, storage.Backend) {
	t.Helper()
	f := s3test.StartFake(t, proxy.Pass)
	b, err := s3.New(s3test.Client(t), "bucket", "run", smallParts)
	testutil.Must(t, err)
	s3.Hurry(b, time.Minute)
	return f, b
}

func reply(body string) proxy.Fault { return proxy.Answer(http.StatusOK, body) }

// outage repeats a fault for all the attempts of one request.
func outage(f proxy.Fault) []proxy.Fault { return slices.Repeat([]proxy.Fault{f}, 10) }
