package httpfs

import (
	"time"

	"github.com/cairn/cairn/storage"
)

// Hurry shortens the pauses of a back end, and the silence that it bears.
func Hurry(b storage.Backend) {
	p := &b.(*backend).client.Policy
	p.FirstPause, p.MaxPause, p.Stall = time.Millisecond, 5*time.Millisecond, 500*time.Millisecond
}
