// Package testutil holds the assertions and fixtures that the tests of several
// packages share.
package testutil

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// T is what the assertions need of a *testing.T or a *rapid.T.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// Equal ends the test if got and want differ. Empty and nil count as equal.
func Equal[V any](t T, got, want V) {
	t.Helper()
	if !cmp.Equal(want, got, cmpopts.EquateEmpty()) {
		t.Fatalf("-want +got:\n%s", cmp.Diff(want, got, cmpopts.EquateEmpty()))
	}
}

// WantIs ends the test unless err wraps target.
func WantIs(t T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

// WantError ends the test unless err's message holds all the phrases.
func WantError(t T, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that says %q", phrases)
		return
	}
	WantText(t, err.Error(), phrases...)
}

// WantText ends the test unless text holds all the phrases.
func WantText(t T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// Slow skips a test under -short. It is for those that try every fault, kill real processes or wait for a clock.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test is slow")
	}
}
