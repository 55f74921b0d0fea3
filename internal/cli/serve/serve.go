// Package serve answers HTTP requests for the report of some runs, and for their Prometheus metrics.
package serve

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/report"
)

// freshFor is how long an answer is used again, so that many clients cost a store no more than one.
const freshFor = time.Second

// Handler serves the runs at and below some paths. No request chooses what is read.
func Handler(paths []string) http.Handler {
	// Each has a fleet of its own, so that a scrape does not wait while a long history is read.
	drawn, scraped := &inspect.Fleet{Paths: paths}, &inspect.Fleet{Paths: paths}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", cached(func(ctx context.Context) http.Handler { return page(ctx, drawn) }))
	mux.Handle("GET /metrics", cached(func(ctx context.Context) http.Handler {
		return promhttp.HandlerFor(gauges(scraped.Look(ctx)), promhttp.HandlerOpts{})
	}))
	return mux
}

func page(ctx context.Context, fleet *inspect.Fleet) http.Handler {
	runs, fault := fleet.Overviews(ctx)
	var text bytes.Buffer
	err := report.Write(&text, report.Page{Runs: runs, Fault: fault, Live: true})
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(text.Bytes())
	})
}

// cached prepares one answer at a time.
func cached(prepare func(context.Context) http.Handler) http.Handler {
	var (
		mu     sync.Mutex
		answer http.Handler
		until  time.Time
	)
	current := func(ctx context.Context) http.Handler {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().After(until) {
			answer = prepare(ctx)
			if ctx.Err() == nil { // Otherwise it tells only that a client has left.
				until = time.Now().Add(freshFor)
			}
		}
		return answer
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current(r.Context()).ServeHTTP(w, r) })
}

// LocalOnly refuses requests for another host than this machine. Without that, any web page
// could read from a server on loopback, by pointing its own name there.
func LocalOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "cairn serve listens on loopback, so it answers only as localhost; see --listen", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
