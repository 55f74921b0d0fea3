package storage

import (
	"os"
	"syscall"
	"testing"
)

// WithoutHardLinks has links fail as on exFAT, until the test ends.
func WithoutHardLinks(t *testing.T) {
	hardLink = func(from, to string) error { return &os.LinkError{Op: "link", Old: from, New: to, Err: syscall.EPERM} }
	t.Cleanup(func() { hardLink = os.Link })
}
