//go:build integration

package bucket_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/emulator"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/azure"
	_ "github.com/cairn/cairn/storage/gcs"
	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
	_ "github.com/cairn/cairn/storage/s3"
	"github.com/cairn/cairn/storage/storagetest"
)

// A rig is a server behind a proxy.
type rig struct {
	emulator.Store
	proxy *proxy.Proxy
	// always is met by each request that gets past a test's faults.
	always proxy.Fault
	opened int
}

func TestIntegrationServices(t *testing.T) {
	emulator.Each(t, func(t *testing.T, s emulator.Store) {
		r := &rig{Store: s, proxy: s.Proxy(t, proxy.Link{}), always: proxy.Pass}
		switch {
		case strings.HasSuffix(t.Name(), "SeaweedFS"):
			r.always = takeTurns()
		case strings.HasSuffix(t.Name(), "GCS"):
			r.always = checkJoins(s.Endpoint)
		}
		for name, test := range map[string]func(*testing.T){
			"Contract": r.contract, "ContractUnderFaults": r.contractUnderFaults, "LargeFile": r.largeFile, "EachFault": r.eachFault,
			"LongListing": r.longListing, "MissingBucket": r.missingBucket, "Sweep": r.sweep, "ManyParts": r.manyParts,
		} {
			r.inject(proxy.Pass)
			t.Run(name, test)
		}
	})
}

// takeTurns lets one PUT at a time reach SeaweedFS. It makes those that meet on a key
// sleep ever longer, which stretches the contract's races to minutes.
func takeTurns() proxy.Fault {
	var mu sync.Mutex
	return func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		if r.Method == http.MethodPut {
			mu.Lock()
			defer mu.Unlock()
		}
		serve(w)
	}
}

// checkJoins honours the condition of a compose request, which Google does and fake-gcs-server does not.
func checkJoins(endpoint string) proxy.Fault {
	return func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		if object, ok := strings.CutSuffix(r.URL.EscapedPath(), "/compose"); ok && r.URL.Query().Get("ifGenerationMatch") == "0" {
			resp, err := http.Get(endpoint + object)
			if err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK {
				proxy.Answer(http.StatusPreconditionFailed, "")(w, r, serve)
				return
			}
		}
		serve(w)
	}
}

func (r *rig) inject(f proxy.Fault) {
	r.proxy.Inject(func(w http.ResponseWriter, req *http.Request, serve func(http.ResponseWriter)) {
		f(w, req, func(w http.ResponseWriter) { r.always(w, req, serve) })
	})
}

func policy(b storage.Backend) *remote.Policy {
	return b.(interface{ Policy() *remote.Policy }).Policy()
}

// open returns an empty back end that hardly pauses between attempts. It is reopened from its own name.
func (r *rig) open(t *testing.T) storage.Backend {
	r.opened++
	b, err := storage.Open(t.Context(), fmt.Sprint(r.URL, "/runs/", r.opened))
	testutil.Must(t, err)
	b, err = storage.Open(t.Context(), b.String())
	testutil.Must(t, err)
	policy(b).FirstPause, policy(b).MaxPause = time.Millisecond, 50*time.Millisecond
	return b
}

func (r *rig) contract(t *testing.T) {
	testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) { return r.open(t), nil }))
}

var passingFaults = map[string]proxy.Fault{
	"throttled": proxy.Answer(http.StatusTooManyRequests, ""), "busy": proxy.Answer(http.StatusServiceUnavailable, "<html>busy</html>"),
	"dropped": proxy.Drop, "lost answer": proxy.LoseAnswer, "cut": proxy.BreakOff(20),
}

func (r *rig) contractUnderFaults(t *testing.T) {
	r.inject(proxy.Every(7, slices.Collect(maps.Values(passingFaults))...))
	r.contract(t)
}

// large returns the content of a file of two parts.
func large(seed byte) []byte {
	data := make([]byte, bucket.DefaultParts.Size+1)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func wantFile(t *testing.T, b storage.Backend, name string, want []byte) {
	t.Helper()
	f, err := b.Open(t.Context(), name)
	testutil.Must(t, err)
	defer f.Close()
	got := make([]byte, f.Size())
	_, err = f.ReadAt(got, 0)
	testutil.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s holds %d bytes that are not the %d written", name, len(got), len(want))
	}
}

func wantList(t *testing.T, b storage.Backend, dir string, want ...storage.Entry) {
	t.Helper()
	got, err := b.List(t.Context(), dir)
	testutil.Must(t, err)
	testutil.Equal(t, got, want)
}

func (r *rig) largeFile(t *testing.T) {
	b, ctx, first, second := r.open(t), t.Context(), large(1), large(2)
	// A rival finishes while the first writer is under way.
	testutil.WantIs(t, b.Create(ctx, "d/f", func(w io.Writer) error {
		err := testutil.Writing(second)(w)
		testutil.Must(t, b.Create(ctx, "d/f", testutil.Writing(first)))
		return err
	}), fs.ErrExist)
	testutil.WantIs(t, b.Create(ctx, "d/f", testutil.Writing(first)), fs.ErrExist)
	wantFile(t, b, "d/f", first)

	broken := errors.New("broken")
	testutil.WantIs(t, b.Put(ctx, "d/g", func(w io.Writer) error {
		return errors.Join(testutil.Writing(first)(w), testutil.Writing(first)(w), broken)
	}), broken)
	wantList(t, b, "d", storage.Entry{Name: "f"})

	f, err := b.Open(ctx, "d/f")
	testutil.Must(t, err)
	defer f.Close()
	testutil.Must(t, b.Put(ctx, "d/f", testutil.Writing(second)))
	_, err = f.ReadAt(make([]byte, f.Size()), 0)
	testutil.WantError(t, err, "replaced")
	testutil.Must(t, b.DeleteAll(ctx, "d"))
	wantList(t, b, ".")
}

// manyParts has Google join the parts on three levels.
func (r *rig) manyParts(t *testing.T) {
	if strings.HasPrefix(r.URL, "s3") {
		t.Skip("a part has at least 5 MiB")
	}
	data, usual := large(5)[:1030*100+1], bucket.DefaultParts
	bucket.DefaultParts.Size = 100
	b := r.open(t)
	bucket.DefaultParts = usual
	testutil.Must(t, b.Create(t.Context(), "d/f", testutil.Writing(data)))
	wantFile(t, b, "d/f", data)
	testutil.Must(t, b.Delete(t.Context(), "d/f"))
	wantList(t, b, ".") // No scratch object keeps the folder.
}

// eachFault has the first attempt of every request meet a fault.
func (r *rig) eachFault(t *testing.T) {
	faults := map[string]proxy.Fault{"stall": proxy.Stall, "stall in the body": proxy.StallInBody}
	maps.Copy(faults, passingFaults)
	data := large(3)
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			b, ctx := r.open(t), t.Context()
			var seen sync.Map
			r.inject(func(w http.ResponseWriter, req *http.Request, serve func(http.ResponseWriter)) {
				_, again := seen.LoadOrStore(fmt.Sprint(req.Method, req.URL, req.Header["If-Match"]), true)
				// A request that joins parts may be silent for long.
				if again || strings.HasPrefix(name, "stall") && req.Method != http.MethodGet && req.ContentLength < 1<<20 {
					serve(w)
					return
				}
				fault(w, req, serve)
			})
			if strings.HasPrefix(name, "stall") {
				policy(b).Stall = time.Second
			}
			testutil.Must(t, b.Create(ctx, "d/small", testutil.Writing(data[:100])))
			testutil.Must(t, b.Create(ctx, "d/large", testutil.Writing(data)))
			wantFile(t, b, "d/large", data)
			wantList(t, b, "d", storage.Entry{Name: "large"}, storage.Entry{Name: "small"})
		})
	}
}

// longListing asks for short pages where the signature allows that.
func (r *rig) longListing(t *testing.T) {
	b, n := r.open(t), 1100
	switch r.URL[:2] {
	case "az":
		n = 25 // Its pages hold 5,000, so package azure tests them on a mock.
	case "gs":
		n = 25
		r.inject(func(w http.ResponseWriter, req *http.Request, serve func(http.ResponseWriter)) {
			if req.Method == http.MethodGet {
				req.URL.RawQuery += "&maxResults=10"
			}
			serve(w)
		})
	}
	var want []storage.Entry
	var puts errgroup.Group
	puts.SetLimit(8)
	for i := range n {
		name := fmt.Sprintf("%04d é+%%?#", i)
		want = append(want, storage.Entry{Name: name})
		puts.Go(func() error { return b.Put(t.Context(), "d/"+name, testutil.Writing(nil)) })
	}
	testutil.Must(t, puts.Wait())
	wantList(t, b, "d", want...)
	testutil.Must(t, b.DeleteAll(t.Context(), "d"))
	wantList(t, b, "d")
}

func (r *rig) missingBucket(t *testing.T) {
	b, err := storage.Open(t.Context(), r.URL+"-absent/run")
	testutil.Must(t, err)
	_, err = b.List(t.Context(), ".")
	testutil.WantError(t, err, "does not exist")
	testutil.Equal(t, errors.Is(err, fs.ErrNotExist), false)
}

// sweep leaves an upload as a killed process would: none of its requests to clean up arrives.
func (r *rig) sweep(t *testing.T) {
	b, ctx, data := r.open(t), t.Context(), large(4)
	sweeper, ok := b.(storage.Sweeper)
	if !ok {
		t.Skip("the service discards unfinished files by itself")
	}
	testutil.Must(t, b.Put(ctx, "a/done", testutil.Writing(data[:1])))
	var deletes atomic.Int32
	parts := make(chan struct{}, 10)
	r.inject(func(w http.ResponseWriter, req *http.Request, serve func(http.ResponseWriter)) {
		if req.Method == http.MethodDelete {
			proxy.Answer(http.StatusForbidden, "")(w, req, serve)
			return
		}
		serve(w)
		if req.Method != http.MethodGet && !req.URL.Query().Has("uploads") {
			parts <- struct{}{}
		}
	})
	for _, name := range []string{"a/sub/f", "ab/f"} {
		testutil.WantError(t, b.Put(ctx, name, func(w io.Writer) error {
			testutil.Must(t, testutil.Writing(data)(w))
			<-parts
			return errors.New("killed")
		}), "killed")
	}
	r.inject(func(w http.ResponseWriter, req *http.Request, serve func(http.ResponseWriter)) {
		if req.Method == http.MethodDelete {
			deletes.Add(1)
		}
		serve(w)
	})
	for _, c := range []struct {
		dir   string
		swept int32
	}{{"a", 1}, {"a", 0}, {".", 1}} {
		testutil.Must(t, sweeper.Sweep(ctx, c.dir))
		testutil.Equal(t, deletes.Swap(0), c.swept)
	}
	wantFile(t, b, "a/done", data[:1])
}
