package bucket

import (
	"context"
	"net/http"
	"sync"

	"github.com/cairn/cairn/storage/internal/remote"
)

// patience is how many searches must fail before a refusal is final.
const patience = 3

// A Login lets requests go without credentials where there are none, so that public data can be read.
//
// The search for credentials can take seconds, so its failure is remembered, but only until a request is
// refused: a metadata server may have been down. Once credentials are found, no request goes without them.
type Login struct {
	searching sync.Mutex
	mu        sync.Mutex
	found     bool
	missing   error // why the last search failed
	refused   bool  // since that search
	failures  int   // of searches
}

// Found reports whether there are credentials. It calls search, one call at a time, unless it knows.
func (l *Login) Found(ctx context.Context, search func() error) bool {
	l.searching.Lock()
	defer l.searching.Unlock()
	l.mu.Lock()
	found, known := l.found, l.found || l.missing != nil && !l.refused
	l.mu.Unlock()
	if known || ctx.Err() != nil {
		return found
	}
	err := search()
	if err != nil && ctx.Err() != nil {
		return false // The request ends with its context.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.found, l.missing, l.refused = err == nil, err, false
	if err != nil {
		l.failures++
	}
	return l.found
}

// Policy returns a policy whose errors say if a request was refused without credentials.
func (l *Login) Policy(describe func(error) *remote.Error) remote.Policy {
	return remote.NewPolicy(func(err error) *remote.Error {
		e := describe(err)
		l.explain(e)
		return e
	})
}

func (l *Login) explain(e *remote.Error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.missing != nil && (e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden) {
		e.Text += "; no credentials were found, so only public data can be read: " + l.missing.Error()
		l.refused, e.Transient = true, l.failures < patience
	}
}
