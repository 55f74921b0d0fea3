package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A log's file holds at most this share of the limit, so that the oldest can go when the next begins.
const logSegments = 4

// A logFile keeps the output of the present start, and the node's logs under a limit. What
// cannot be written is dropped, and the gap is noted once writing works again: a log is
// worth less than the job. It is safe for concurrent use.
type logFile struct {
	warnings io.Writer
	limit    int64

	mu     sync.Mutex
	path   string // empty before the first start
	file   *os.File
	size   int64
	parts  int // that the log has moved to files of their own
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
	l.path, l.file, l.size, l.parts, l.lost, l.warned = path, nil, 0, 0, 0, false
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

func (l *logFile) append(p []byte) (written int, err error) {
	if l.lost > 0 {
		if _, err := l.appendPart(fmt.Appendf(nil, "\ncairn: %d bytes of output could not be written here\n", l.lost)); err != nil {
			return 0, err
		}
		l.lost = 0
	}
	for part := range slices.Chunk(p, int(l.limit/logSegments)) {
		n, err := l.appendPart(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// appendPart first moves a file that would grow too large from 000001.log to 000001.1.log, and so on.
func (l *logFile) appendPart(p []byte) (int, error) {
	if l.file != nil && l.size+int64(len(p)) > l.limit/logSegments {
		if err := os.Rename(l.path, fmt.Sprintf("%s.%d.log", strings.TrimSuffix(l.path, ".log"), l.parts+1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		_ = l.file.Close()
		l.file, l.size, l.parts = nil, 0, l.parts+1
	}
	if err := l.open(); err != nil {
		return 0, err
	}
	n, err := l.file.Write(p)
	l.size += int64(n)
	return n, err
}

func (l *logFile) open() (err error) {
	if l.file != nil {
		return nil
	}
	dir := filepath.Dir(l.path)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	// That leaves room for this file, and for the stacks of a hang.
	removeOldest(dir, l.limit-2*l.limit/logSegments)
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	return err
}

// logName matches the files that count towards the limit, by their start and their part.
var logName = regexp.MustCompile(`^(\d+)\.(?:(\d+)\.log|log|rank-\d+\.stacks)$`)

// removeOldest removes logs and stacks from a folder until the rest fit a size.
func removeOldest(dir string, size int64) {
	type file struct {
		fs.DirEntry
		start, part int
	}
	var files []file
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if m := logName.FindStringSubmatch(e.Name()); m != nil {
			start, _ := strconv.Atoi(m[1])
			part, _ := strconv.Atoi(m[2])
			files = append(files, file{e, start, cmp.Or(part, math.MaxInt)})
		}
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Or(cmp.Compare(b.start, a.start), cmp.Compare(b.part, a.part)) })
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			size -= info.Size()
		}
		if size < 0 {
			_ = os.Remove(filepath.Join(dir, f.Name()))
		}
	}
}
