package rundir

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Holder is the process that last took a lock. The lock's file holds it as its first line,
// which is part of the stored format:
//
//	train (pid 4711 on node3, since 2026-01-02T15:04:05.000Z)
type Holder struct {
	Program string
	PID     int
	Host    string
	Since   time.Time
}

// leavingProgram is the Program of a holder that only finishes a save, after its trainer has died.
const leavingProgram = "the last save of a dead trainer"

var holderLine = regexp.MustCompile(`(?s)^(.*) \(pid (\d+) on (.*), since (\S+)\)\n$`)

// String names the process for a message.
func (h Holder) String() string {
	if h.PID == 0 {
		return "a process"
	}
	return fmt.Sprintf("%s (pid %d on %s)", h.Program, h.PID, h.Host)
}

// Encode returns the first line of the lock's file.
func (h Holder) Encode() []byte {
	return fmt.Appendf(nil, "%s (pid %d on %s, since %s)\n", h.Program, h.PID, h.Host, h.Since.Format("2006-01-02T15:04:05.000Z07:00"))
}

// A lease is the second line of a lock's file, from when the lock is taken until it is closed.
// With it the holder promises to touch the file. Programs of format 1 make no such promise.
//
//	refreshed every 1s on machine 9f86d081884c7d65
type lease struct {
	period  time.Duration // zero without a lease
	machine string
}

var leaseLine = regexp.MustCompile(`(?m)^refreshed every (\S+) on machine (\w+)\n\z`)

func (l lease) encode() []byte {
	return fmt.Appendf(nil, "refreshed every %v on machine %s\n", l.period, l.machine)
}

// readHolder returns zero values for the lines that the file lacks, as on a full disk.
func readHolder(file *os.File) (h Holder, l lease, err error) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, 4096))
	text := string(data)
	if m := leaseLine.FindStringSubmatch(text); m != nil {
		l.period, _ = time.ParseDuration(m[1])
		l.machine, text = m[2], strings.TrimSuffix(text, m[0])
	}
	if m := holderLine.FindStringSubmatch(text); m != nil {
		h.Program, h.Host = m[1], m[3]
		h.PID, _ = strconv.Atoi(m[2])
		h.Since, _ = time.Parse(time.RFC3339, m[4])
	}
	return h, l, err
}
