package lockstep

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// AllReduce sends the gradient of a batch to a [Barrier], and blocks until all ranks have.
func AllReduce(barrier net.Conn, b loader.Batch[[]uint64]) (sum uint64, err error) {
	if err = binary.Write(barrier, binary.LittleEndian, [2]uint64{uint64(b.Step), gradientOf(b)}); err == nil {
		err = binary.Read(barrier, binary.LittleEndian, &sum)
	}
	return sum, err
}

// A Barrier sums the ranks' values at each step. Like a real collective it has no
// timeout: if a rank leaves, the others stay blocked.
type Barrier struct {
	listener net.Listener
	served   sync.WaitGroup
	conns    []net.Conn
	steps    []int64
	err      error
}

// StartBarrier calls passing with the number of each round, before it ends.
func StartBarrier(t testing.TB, world int, passing func(round int)) *Barrier {
	dir, err := os.MkdirTemp("", "barrier") // The path of t.TempDir can be too long for a socket.
	testutil.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	testutil.Must(t, err)
	b := &Barrier{listener: listener}
	b.served.Go(func() {
		for range world {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.conns = append(b.conns, conn)
		}
		for open := true; open; {
			open = b.round(passing)
		}
	})
	return b
}

// Address returns the path of the barrier's Unix socket.
func (b *Barrier) Address() string { return b.listener.Addr().String() }

func (b *Barrier) round(passing func(round int)) bool {
	var step, sum uint64
	for i, conn := range b.conns {
		var message [2]uint64
		if binary.Read(conn, binary.LittleEndian, &message) != nil {
			return false
		}
		if i > 0 && message[0] != step {
			b.err = fmt.Errorf("ranks have met at the steps %d and %d", step, message[0])
		}
		step, sum = message[0], sum+message[1]
	}
	b.steps = append(b.steps, int64(step))
	passing(len(b.steps))
	for _, conn := range b.conns {
		_ = binary.Write(conn, binary.LittleEndian, sum)
	}
	return true
}

// Stop returns the steps that have passed, once all ranks have exited.
func (b *Barrier) Stop(t testing.TB) []int64 {
	_ = b.listener.Close()
	b.served.Wait()
	for _, conn := range b.conns {
		_ = conn.Close()
	}
	testutil.Must(t, b.err)
	return b.steps
}
