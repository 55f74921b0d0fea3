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
	"github.com/cairn/cairn/storage/s3"
)

func TestSmallFileTakesOneRequest(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "f", noise(s3.HeadSize))
	wantFile(t, b, "f", noise(s3.HeadSize))
	testutil.Equal(t, []int{f.count("PUT"), f.count("GET")}, []int{1, 1})
}

func TestReadsOutlastFaults(t *testing.T) {
	data := noise(2 * s3.HeadSize)
	for name, fault := range map[string]fault{
		"503": refuse(http.StatusServiceUnavailable, "SlowDown"), "lost answer": loseAnswer,
		"broken body": breakOff(1000), "silence": stall, "silence in the body": stallInBody,
	} {
		t.Run(name, func(t *testing.T) {
			f, b := newFake(t)
			put(t, b, "f", data)
			s3.Hurry(b, 200*time.Millisecond)
			f.inject("GET", fault, pass, fault)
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
	before := f.count("GET")
	wantLoad(20)
	for read := range f.count("GET") - before {
		f.inject("GET", append(slices.Repeat([]fault{pass}, read), refuse(http.StatusServiceUnavailable, "SlowDown"))...)
		wantLoad(20)
	}
	wantLoad(10, checkpoint.AtStep(10))
}

func TestOutageIsNoEOFAndLeavesRetriesWorking(t *testing.T) {
	f, b := newFake(t)
	put(t, b, "f", noise(10))
	for range 12 {
		f.inject("GET", outage(breakOff(0))...)
		_, err := b.Open(t.Context(), "f")
		testutil.WantError(t, err, "gave up after 10 attempts")
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("%v passes for a short file", err)
		}
	}
	f.inject("GET", breakOff(0))
	wantFile(t, b, "f", noise(10))
}

func TestReadsNeverReturnOtherBytes(t *testing.T) {
	f, b := newFake(t)
	data := noise(2 * s3.HeadSize)
	put(t, b, "f", data)
	file, err := b.Open(t.Context(), "f")
	testutil.Must(t, err)
	defer file.Close()

	f.inject("GET", ignore("Range"))
	_, err = readAll(file)
	testutil.WantError(t, err, "range")

	put(t, b, "f", make([]byte, len(data)))
	for _, fault := range []fault{pass, ignore("If-Match")} {
		f.inject("GET", fault)
		_, err = readAll(file)
		testutil.WantError(t, err, "s3://bucket/run/f", "replaced")
	}
}
