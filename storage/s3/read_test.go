package s3_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage/s3"
)

func TestSmallFileTakesOneRequest(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "f", noise(s3.HeadSize))
	wantFile(t, b, "f", noise(s3.HeadSize))
	testutil.Equal(t, []int{f.Count("PUT"), f.Count("GET")}, []int{1, 1})
}

func TestReadsOutlastFaults(t *testing.T) {
	data := noise(2 * s3.HeadSize)
	for name, fault := range map[string]proxy.Fault{
		"503": s3test.Refuse(http.StatusServiceUnavailable, "SlowDown"), "lost answer": proxy.LoseAnswer,
		"broken body": proxy.BreakOff(1000), "silence": proxy.Stall, "silence in the body": proxy.StallInBody,
	} {
		t.Run(name, func(t *testing.T) {
			f, b := newFake(t)
			put(t, b, "f", data)
			s3.Hurry(b, 200*time.Millisecond)
			f.Inject("GET", fault, proxy.Pass, fault)
			wantFile(t, b, "f", data)
		})
	}
}

func TestA503AtAnyReadOfALoadIsNoReasonToFallBack(t *testing.T) {
	f, b := newFake(t)
	store, err := checkpoint.Open(t.Context(), b, checkpoint.Options{})
	testutil.Must(t, err)
	defer store.Close()
	var value int64
	state := checkpoint.State{"value": checkpoint.JSON(&value)}
	for _, value = range []int64{10, 20} {
		testutil.Must(t, store.Save(t.Context(), value, state))
	}
	wantLoad := func(step int64, opts ...checkpoint.LoadOption) {
		value = 0
		_, err := store.Load(t.Context(), state, opts...)
		testutil.Must(t, err)
		testutil.Equal(t, value, step)
	}
	before := f.Count("GET")
	wantLoad(20)
	for read := range f.Count("GET") - before {
		f.Inject("GET", append(slices.Repeat([]proxy.Fault{proxy.Pass}, read), s3test.Refuse(http.StatusServiceUnavailable, "SlowDown"))...)
		wantLoad(20)
	}
	wantLoad(10, checkpoint.AtStep(10))
}

func TestOutageIsNoEOFAndLeavesRetriesWorking(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "f", noise(10))
	for range 12 {
		f.Inject("GET", outage(proxy.BreakOff(0))...)
		_, err := b.Open(t.Context(), "f")
		testutil.WantError(t, err, "gave up after 10 attempts")
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("%v passes for a short file", err)
		}
	}
	f.Inject("GET", proxy.BreakOff(0))
	wantFile(t, b, "f", noise(10))
}

func TestReadsNeverReturnOtherBytes(t *testing.T) {
	f, b := newFake(t)
	data := noise(2 * s3.HeadSize)
	put(t, b, "f", data)
	file, err := b.Open(t.Context(), "f")
	testutil.Must(t, err)
	defer file.Close()

	f.Inject("GET", proxy.Ignore("Range"))
	_, err = readAll(file)
	testutil.WantError(t, err, "range")

	put(t, b, "f", make([]byte, len(data)))
	for _, fault := range []proxy.Fault{proxy.Pass, proxy.Ignore("If-Match")} {
		f.Inject("GET", fault)
		_, err = readAll(file)
		testutil.WantError(t, err, "s3://bucket/run/f", "replaced")
	}
}
