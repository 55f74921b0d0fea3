package proxy_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// startEcho returns a proxy before a service that sends each body back, and that service's count of requests.
func startEcho(t *testing.T, link proxy.Link) (*proxy.Proxy, *atomic.Int32) {
	served := new(atomic.Int32)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		served.Add(1)
		_, _ = w.Write(body)
	}))
	t.Cleanup(service.Close)
	return proxy.Start(t, service.URL, link), served
}

func post(url string, size int) error {
	resp, err := http.Post(url, "", bytes.NewReader(make([]byte, size)))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.CopyN(io.Discard, resp.Body, int64(size))
	return err
}

func TestLinkIsNoFasterThanItSays(t *testing.T) {
	const size, clients, least = 1 << 20, 4, 180 * time.Millisecond
	for _, link := range []proxy.Link{{Delay: least}, {ConnectionRate: 10 * size}, {TotalRate: 5 * size * clients}} {
		p, _ := startEcho(t, link)
		began := time.Now()
		var posts errgroup.Group
		for range clients {
			posts.Go(func() error { return post(p.URL, size) })
		}
		testutil.Must(t, posts.Wait())
		if took := time.Since(began); took < least {
			t.Errorf("%+v took %v, want at least %v", link, took, least)
		}
	}
}

func TestFaultsStrikeOnTheirSideOfTheService(t *testing.T) {
	for _, c := range []struct {
		fault  proxy.Fault
		served int32
	}{{proxy.Drop, 0}, {proxy.Answer(http.StatusServiceUnavailable, ""), 0}, {proxy.LoseAnswer, 1}, {proxy.BreakOff(10), 1}} {
		p, served := startEcho(t, proxy.Link{})
		p.Inject(proxy.Every(2, c.fault))
		testutil.Must(t, post(p.URL, 100))
		testutil.WantError(t, post(p.URL, 100))
		testutil.Equal(t, served.Load(), 1+c.served)
	}
}
