// Package fetch reads files by plain HTTP, for the back ends that need no SDK.
package fetch

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/cairn/cairn/storage/internal/remote"
)

const (
	maxRedirects = 10
	// maxWait bounds the pause that a server can ask for. It is the length of the Hub's window.
	maxWait = 5 * time.Minute
)

var transport = remote.NewTransport()

// A Client sends requests to one server, and follows its redirects to others.
type Client struct {
	Policy remote.Policy
	// Home is the server. No other is sent Authorization.
	Home          *url.URL
	Authorization string
	// Explain may amend the error for an answer from Home.
	Explain func(*http.Response, *remote.Error)
}

func (c *Client) isHome(u *url.URL) bool { return u.Scheme == c.Home.Scheme && u.Host == c.Home.Host }

// Public returns a URL without its user, password and query.
func Public(u *url.URL) string { return u.Scheme + "://" + u.Host + u.EscapedPath() }

// An Answer is a successful response.
type Answer struct {
	*http.Response
	// URL is where the redirects ended.
	URL *url.URL
	// HomeHeader is that of the last response from the client's own server, or nil.
	HomeHeader http.Header
}

// Get makes one attempt, within [remote.Policy.Do]. It follows redirects itself, because [http.Client]
// would send credentials to another port or a subdomain, and a signed URL to anyone as the Referer.
func (c *Client) Get(ctx context.Context, u *url.URL, r remote.Range) (a Answer, err error) {
	for range maxRedirects {
		if a.Response, err = c.send(ctx, u, r); err != nil {
			return Answer{}, err
		}
		if c.isHome(u) {
			a.HomeHeader = a.Header
		}
		if a.StatusCode == http.StatusOK || a.StatusCode == http.StatusPartialContent {
			a.URL = u
			return a, nil
		}
		// The body is not quoted, since it may repeat the signature. Reading it keeps the connection.
		_, _ = io.CopyN(io.Discard, a.Body, 16<<10)
		_ = a.Body.Close()
		next, err := a.Location()
		if a.StatusCode/100 != 3 || err != nil {
			return Answer{}, c.refusal(ctx, u, a.Response)
		}
		if next.Scheme != "https" && next.Scheme != u.Scheme {
			return Answer{}, &remote.Error{Text: "the server redirects to " + Public(next) + ", which is not secure", Status: a.StatusCode}
		}
		u = next
	}
	return Answer{}, &remote.Error{Text: fmt.Sprintf("the server redirects more than %d times", maxRedirects), Status: a.StatusCode}
}

func (c *Client) send(ctx context.Context, u *url.URL, r remote.Range) (*http.Response, error) {
	req := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{"User-Agent": {"cairn"}, "Accept-Encoding": {"identity"}}}
	if r.Header() != "" {
		req.Header.Set("Range", r.Header())
	}
	if c.Authorization != "" && c.isHome(u) {
		req.Header.Set("Authorization", c.Authorization)
	}
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, &url.Error{Op: "Get", URL: Public(u), Err: err}
	}
	return resp, nil
}

func (c *Client) refusal(ctx context.Context, u *url.URL, resp *http.Response) error {
	e := remote.Answer(resp.StatusCode, fmt.Sprintf("%s answers %d %s", u.Host, resp.StatusCode, http.StatusText(resp.StatusCode)))
	if c.isHome(u) {
		c.Explain(resp, e)
	}
	if e.Transient {
		e.Wait = min(waitAskedFor(resp), maxWait)
	}
	if e.Wait > c.Policy.MaxPause {
		slog.WarnContext(ctx, "waiting, as a server has asked", "answer", e, "wait", e.Wait)
	}
	return e
}

// windowEnd finds the seconds that are left in a header such as RateLimit: "api";r=0;t=55.
var windowEnd = regexp.MustCompile(`;\s*t=(\d+)`)

func waitAskedFor(resp *http.Response) time.Duration {
	text := resp.Header.Get("Retry-After")
	if when, err := http.ParseTime(text); err == nil {
		return time.Until(when)
	}
	if end := windowEnd.FindStringSubmatch(resp.Header.Get("RateLimit")); text == "" && end != nil && resp.StatusCode == http.StatusTooManyRequests {
		text = end[1]
	}
	seconds, _ := strconv.ParseUint(text, 10, 31)
	return time.Duration(seconds) * time.Second
}
