package rundir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

// A Holder is the process that last took a lock.
type Holder struct {
	Program string    `json:"program"`
	PID     int       `json:"pid"`
	Host    string    `json:"host"`
	Since   time.Time `json:"since"`
}

// String is the text of the lock's file.
func (h Holder) String() string {
	return fmt.Sprintf("%s (pid %d on %s, since %s)", h.Program, h.PID, h.Host, h.Since.Format("2006-01-02T15:04:05.000Z07:00"))
}

var holderText = regexp.MustCompile(`(?s)^(.*) \(pid (\d+) on (.*), since (\S+)\)\n$`)

// Probe reports whether the lock of that name in dir is held, and who took it
// last, or nil if the file does not say. It takes no lock, so it cannot get in the
// way of a job that is starting, and it needs no right to write.
func Probe(dir, name string) (last *Holder, held bool, err error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	query := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &query); err != nil {
		return nil, false, fmt.Errorf("cannot tell whether %s is locked: %w", file.Name(), err)
	}
	text, err := io.ReadAll(io.LimitReader(file, 4096))
	if m := holderText.FindStringSubmatch(string(text)); m != nil {
		last = &Holder{Program: m[1], Host: m[3]}
		last.PID, _ = strconv.Atoi(m[2])
		last.Since, _ = time.Parse(time.RFC3339, m[4])
	}
	return last, query.Type != syscall.F_UNLCK, err
}
