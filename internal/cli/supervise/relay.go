package supervise

import (
	"bytes"
	"errors"
	"os"
	"time"
)

const (
	// relayBuffer is at least the capacity of a pipe, and is the longest line kept whole.
	relayBuffer = 1 << 20
	// drainTime is how long a pipe may stay open after the job has been killed.
	drainTime = time.Second
)

// A relay passes on what a process writes to a pipe.
type relay struct {
	pipe *os.File
	done chan struct{}
}

// startRelay returns a relay and the end to write to, which the caller closes.
// With wholeLines, emit gets only text that ends a line.
func startRelay(wholeLines bool, emit func([]byte)) (*relay, *os.File, error) {
	read, write, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	r := &relay{read, make(chan struct{})}
	go r.copy(wholeLines, emit)
	return r, write, nil
}

func (r *relay) copy(wholeLines bool, emit func([]byte)) {
	defer close(r.done)
	defer r.pipe.Close()
	var pending []byte
	buf := make([]byte, relayBuffer)
	for last := false; !last; {
		n, err := r.pipe.Read(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The time may have gone on a slow reader of cairn's output, so the pipe is emptied once more.
			_ = r.pipe.SetReadDeadline(time.Now().Add(drainTime))
			n, _ = r.pipe.Read(buf)
		}
		pending, last = append(pending, buf[:n]...), err != nil
		ready := len(pending)
		if wholeLines {
			// A progress bar ends its lines with a carriage return.
			ready = bytes.LastIndexAny(pending, "\n\r") + 1
			if rest := len(pending) - ready; rest >= relayBuffer || rest > 0 && last {
				pending = append(pending, '\n')
				ready = len(pending)
			}
		}
		if ready > 0 {
			emit(pending[:ready])
			pending = append(pending[:0], pending[ready:]...)
		}
	}
}

// finishRelays waits until all that was written has been passed on. It does not
// wait for a process that has escaped the kill and keeps a pipe open.
func finishRelays(relays []*relay) {
	for _, r := range relays {
		_ = r.pipe.SetReadDeadline(time.Now().Add(drainTime)) // It may be closed already.
	}
	for _, r := range relays {
		<-r.done
	}
}

// labelled puts a label before each line.
func labelled(label string, text []byte) []byte {
	if label == "" {
		return text
	}
	var out []byte
	for line := range bytes.Lines(text) {
		out = append(append(out, label...), line...)
	}
	return out
}
