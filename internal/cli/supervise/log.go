package supervise

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

// A logFile keeps the output of the present start. What cannot be written
// is dropped, and the gap is noted once writing works again: a log is worth less than
// the job. It is safe for concurrent use.
type logFile struct {
	warnings io.Writer

	mu     sync.Mutex
	path   string // empty before the first start
	file   *os.File
	lost   int
	warned bool
}

// switchTo sends all further writes to another file.
func (l *logFile) switchTo(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		_ = l.file.Close()
	}
	l.path, l.file, l.lost, l.warned = path, nil, 0, false
	if path != "" {
		_ = l.open() // Each write tries again.
	}
}

func (l *logFile) close() { l.switchTo("") }

// Write never fails.
func (l *logFile) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.path == "" {
		return len(p), nil
	}
	n, err := l.append(p)
	l.lost += len(p) - n
	if err != nil && !l.warned {
		l.warned = true
		fmt.Fprintf(l.warnings, "cairn: the job goes on, but its log will have a gap: %v\n", err)
	}
	return len(p), nil
}

func (l *logFile) append(p []byte) (int, error) {
	if err := l.open(); err != nil {
		return 0, err
	}
	if l.lost > 0 {
		if _, err := fmt.Fprintf(l.file, "\ncairn: %d bytes of output could not be written here\n", l.lost); err != nil {
			return 0, err
		}
		l.lost = 0
	}
	return l.file.Write(p)
}

func (l *logFile) open() (err error) {
	if l.file != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o777); err != nil {
		return err
	}
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	return err
}
