// Package proxy stands between a test and an HTTP service on the loopback interface.
// It makes the service slow and distant, and injects faults.
package proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

// A Link is the network that a proxy pretends to be. The zero value adds no delay and caps nothing.
type Link struct {
	// Delay is added to each request.
	Delay time.Duration
	// ConnectionRate caps each connection, and TotalRate all of them together,
	// in bytes a second in each direction.
	ConnectionRate, TotalRate int64
}

// A Proxy forwards requests with their Host header, so that their signatures hold.
type Proxy struct {
	// URL is to be used in place of the service's.
	URL string

	fault atomic.Pointer[Fault]
}

// Start runs a proxy before the service at a URL such as http://127.0.0.1:9000, until the test ends.
func Start(t testing.TB, service string, link Link) *Proxy {
	t.Helper()
	to, err := url.Parse(service)
	testutil.Must(t, err)
	if !net.ParseIP(to.Hostname()).IsLoopback() {
		t.Fatalf("proxy: %s is not on the loopback interface", service)
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = to.Scheme, to.Host
			r.Out.Header.Del("Expect") // A fault would take the interim answer for the final one.
		},
		Transport:    transport,
		BufferPool:   new(buffers),
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	p := new(Proxy)
	p.Inject(Pass)
	t.Cleanup(transport.CloseIdleConnections)
	p.URL = Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the start of the answer closes a request's body that is still being forwarded.
		_ = http.NewResponseController(w).EnableFullDuplex()
		(*p.fault.Load())(w, r, func(w http.ResponseWriter) { forward.ServeHTTP(w, r) })
	}), link)
	return p
}

// Serve runs a handler behind a link until the test ends, and returns its URL.
func Serve(t testing.TB, handler http.Handler, link Link) (url string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(link.Delay)
		handler.ServeHTTP(w, r)
	}))
	ctx, endStalls := context.WithCancel(context.Background())
	server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	server.Listener = pace(server.Listener, link)
	server.Start()
	t.Cleanup(func() {
		endStalls()
		server.Close()
	})
	return server.URL
}

// Inject has all requests from now on meet a fault. [Pass] ends that.
func (p *Proxy) Inject(f Fault) { p.fault.Store(&f) }

type buffer = [256 << 10]byte

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if free, ok := b.pool.Get().(*buffer); ok {
		return free[:]
	}
	return new(buffer)[:]
}

func (b *buffers) Put(used []byte) { b.pool.Put((*buffer)(used)) }
