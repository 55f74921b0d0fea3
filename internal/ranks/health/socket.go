package health

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// socketVariable names the supervisor's socket in the environment of its command.
const socketVariable = "CAIRN_SUPERVISOR"

const (
	// sendInterval is how often a rank reports to its supervisor.
	sendInterval = 100 * time.Millisecond
	// maxRefusal keeps a message within the 2 KiB that a datagram may have on macOS.
	maxRefusal = 600
)

// A message is one datagram.
type message struct {
	Dir    string `json:"dir"` // of the run, since a command may open others too
	Report Report `json:"report"`
}

// Send reports on the run at dir to this process's supervisor, if it has one within reach,
// until stop is called. That sends a last report. A report that cannot be sent is dropped.
func Send(dir string, report func() Report) (stop func()) {
	path := os.Getenv(socketVariable)
	if path == "" {
		return func() {}
	}
	conn, err := net.Dial("unixgram", path)
	if err != nil {
		return func() {}
	}
	dir, _ = filepath.Abs(dir)
	send := func() {
		m := message{dir, report()}
		if text := m.Report.Refusal; len(text) > maxRefusal {
			m.Report.Refusal = text[:maxRefusal] + "…"
		}
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		if data, err := json.Marshal(m); err == nil {
			_, _ = conn.Write(data)
		}
	}
	stopped := make(chan struct{})
	var sending sync.WaitGroup
	sending.Go(func() {
		for {
			send()
			select {
			case <-stopped:
				return
			case <-time.After(sendInterval):
			}
		}
	})
	return func() {
		close(stopped)
		sending.Wait()
		send()
		_ = conn.Close()
	}
}

// A Listener keeps the latest report of each rank of a run. It is safe for concurrent use.
type Listener struct {
	conn net.PacketConn
	path string
	done chan struct{}

	mu     sync.Mutex
	latest map[int]Report
}

// Listen listens for the run at dir, on a new socket in a folder that only this user can enter.
func Listen(private, dir string) (*Listener, error) {
	run, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	l := &Listener{path: filepath.Join(private, "ranks"), done: make(chan struct{}), latest: make(map[int]Report)}
	if l.conn, err = net.ListenPacket("unixgram", l.path); err != nil {
		return nil, err
	}
	go l.receive(run)
	return l, nil
}

func (l *Listener) receive(run os.FileInfo) {
	defer close(l.done)
	ours := make(map[string]bool)
	for buf := make([]byte, 1<<16); ; {
		n, _, err := l.conn.ReadFrom(buf)
		var m message
		if err != nil || n == 0 {
			return
		}
		if json.Unmarshal(buf[:n], &m) != nil {
			continue
		}
		if _, known := ours[m.Dir]; !known {
			info, err := os.Stat(m.Dir)
			ours[m.Dir] = err == nil && os.SameFile(info, run)
		}
		if ours[m.Dir] {
			l.mu.Lock()
			l.latest[m.Report.Rank] = m.Report
			l.mu.Unlock()
		}
	}
}

// Environment returns the entry by which a command's ranks find the listener.
func (l *Listener) Environment() string { return socketVariable + "=" + l.path }

// Reports returns the latest report of each rank, in no order.
func (l *Listener) Reports() (reports []Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.latest {
		reports = append(reports, r)
	}
	return reports
}

// Close takes in the reports that have been sent, and removes the socket. Reports can still be called.
func (l *Listener) Close() error {
	// An empty datagram queues up behind them.
	conn, err := net.Dial("unixgram", l.path)
	if err == nil {
		_, err = conn.Write(nil)
		_ = conn.Close()
	}
	if err == nil {
		<-l.done
	}
	err = errors.Join(l.conn.Close(), os.Remove(l.path))
	<-l.done
	return err
}
