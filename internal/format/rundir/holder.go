package rundir

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"time"
)

// A Holder is the process that last took a lock. The lock's file holds it as one line,
// which is part of the stored format:
//
//	train (pid 4711 on node3, since 2026-01-02T15:04:05.000Z)
type Holder struct {
	Program string
	PID     int
	Host    string
	Since   time.Time
}

var holderLine = regexp.MustCompile(`(?s)^(.*) \(pid (\d+) on (.*), since (\S+)\)\n$`)

// String names the process for a message.
func (h Holder) String() string {
	if h.PID == 0 {
		return "a process"
	}
	return fmt.Sprintf("%s (pid %d on %s)", h.Program, h.PID, h.Host)
}

// Encode returns the content of the lock's file.
func (h Holder) Encode() []byte {
	return fmt.Appendf(nil, "%s (pid %d on %s, since %s)\n", h.Program, h.PID, h.Host, h.Since.Format("2006-01-02T15:04:05.000Z07:00"))
}

// readHolder returns the zero Holder if the file names none, as on a full disk.
func readHolder(file *os.File) (Holder, error) {
	line, err := io.ReadAll(io.NewSectionReader(file, 0, 4096))
	m := holderLine.FindStringSubmatch(string(line))
	if m == nil {
		return Holder{}, err
	}
	pid, _ := strconv.Atoi(m[2])
	since, _ := time.Parse(time.RFC3339, m[4])
	return Holder{m[1], pid, m[3], since}, err
}
