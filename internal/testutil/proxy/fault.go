package proxy

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

// A Fault answers a request in place of the service, which serve would let act.
type Fault func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter))

// Pass is no fault.
func Pass(w http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) { serve(w) }

// Every has each nth request meet the next of the faults, in turn.
func Every(n int, faults ...Fault) Fault {
	var requests atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		i, meet := int(requests.Add(1)), Pass
		if i%n == 0 {
			meet = faults[i/n%len(faults)]
		}
		meet(w, r, serve)
	}
}

// Answer replies with a status and a body.
func Answer(status int, body string) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Ignore removes a header from the request.
func Ignore(header string) Fault {
	return func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		r.Header.Del(header)
		serve(w)
	}
}

// Drop cuts the connection before the service hears of the request.
func Drop(http.ResponseWriter, *http.Request, func(http.ResponseWriter)) { panic(http.ErrAbortHandler) }

// LoseAnswer carries out the request and cuts the connection.
func LoseAnswer(_ http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) {
	serve(httptest.NewRecorder())
	panic(http.ErrAbortHandler)
}

// BreakOff cuts the connection after n bytes of the answer's body.
func BreakOff(n int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) {
		sendStart(w, serve, n)
		panic(http.ErrAbortHandler)
	}
}

// Stall takes the request, and never answers.
func Stall(_ http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) {
	_, _ = io.Copy(io.Discard, r.Body) // Only then does the server see the client leave.
	<-r.Context().Done()
	panic(http.ErrAbortHandler)
}

// StallInBody carries out the request, and falls silent after ten bytes of the answer's body.
func StallInBody(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
	if sendStart(w, serve, 10) {
		Stall(w, r, nil)
	}
}

// sendStart reports whether the answer's body has more than n bytes.
func sendStart(w http.ResponseWriter, serve func(http.ResponseWriter), n int) (more bool) {
	answer := httptest.NewRecorder()
	serve(answer)
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Next(n))
	_ = http.NewResponseController(w).Flush()
	return answer.Body.Len() > 0
}
