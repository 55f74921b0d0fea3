package proxy

import (
	"net"
	"sync"
	"time"
)

// burst is how much unused time a pacer remembers. It makes up for sleeps that last too long.
const burst = 5 * time.Millisecond

// A pacer holds traffic to a rate in bytes a second, unless that is zero.
type pacer struct {
	rate int64
	mu   sync.Mutex
	free time.Time // when the bytes so far have passed
}

// book returns how long n more bytes have to wait.
func (p *pacer) book(n int) time.Duration {
	if p.rate == 0 {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := time.Now().Add(-burst); p.free.Before(earliest) {
		p.free = earliest
	}
	p.free = p.free.Add(time.Duration(int64(n) * int64(time.Second) / p.rate))
	return time.Until(p.free)
}

// A direction of a connection has a pacer of its own, and one that all connections share.
type direction struct{ own, shared *pacer }

func (d direction) wait(n int) { time.Sleep(max(d.own.book(n), d.shared.book(n))) }

type pacedListener struct {
	net.Listener
	rate    int64
	in, out *pacer
}

func pace(l net.Listener, link Link) net.Listener {
	return pacedListener{l, link.ConnectionRate, &pacer{rate: link.TotalRate}, &pacer{rate: link.TotalRate}}
}

func (l pacedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return pacedConn{c, direction{&pacer{rate: l.rate}, l.in}, direction{&pacer{rate: l.rate}, l.out}}, nil
}

type pacedConn struct {
	net.Conn
	in, out direction
}

func (c pacedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.in.wait(n)
	}
	return n, err
}

func (c pacedConn) Write(p []byte) (int, error) {
	c.out.wait(len(p))
	return c.Conn.Write(p)
}
