package s3_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage/s3"
)

func TestSlowServiceHoldsWritersBack(t *testing.T) {
	if testing.Short() {
		t.Skip("uploads 45 MiB")
	}
	const writers, parallel, parts = 3, 2, 3
	f, b := newFake(t)
	release, arrived := make(chan struct{}), make(chan struct{}, writers*parts)
	for range writers * parts {
		f.Inject("PUT uploadId", func(w http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) {
			arrived <- struct{}{}
			<-release
			serve(w)
		})
	}
	var taken atomic.Int32
	var puts sync.WaitGroup
	data := noise(writers + parts*s3.MinPartSize)
	for i := range writers {
		puts.Go(func() {
			err := b.Put(t.Context(), fmt.Sprint(i), func(w io.Writer) error {
				for part := range slices.Chunk(data[i:][:parts*s3.MinPartSize], s3.MinPartSize) {
					if _, err := w.Write(part); err != nil {
						return err
					}
					taken.Add(1)
				}
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	for range parallel {
		<-arrived
	}
	time.Sleep(100 * time.Millisecond) // for writers that are not held back to show it
	held, extra := taken.Load(), len(arrived)
	close(release)
	puts.Wait()
	if held > writers+parallel {
		t.Errorf("%d parts were in memory at once, want at most %d", held, writers+parallel)
	}
	testutil.Equal(t, extra, 0)
	for i := range writers {
		wantFile(t, b, fmt.Sprint(i), data[i:][:parts*s3.MinPartSize])
	}
}
