// Package httpfs is the read-only [storage.Backend] for http:// and https:// URLs. Importing it
// has [storage.Open], data sets and checkpoint.Import take them.
//
// A server has no listing, so List fails with [errors.ErrUnsupported], as writes do. A name is
// a part of a URL, and may hold percent escapes. The URL's query goes with each request, and its
// user and password go to its own server alone. None of the three shows in a message.
//
// An open file reads under the context that it was opened with, and never mixes two versions.
// If the server ignores ranges, or sends neither an ETag nor a time of change, the file is
// downloaded whole into the temporary folder for as long as it is open.
package httpfs

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/fetch"
	"github.com/cairn/cairn/storage/internal/remote"
)

func init() {
	storage.Register("http", Open)
	storage.Register("https", Open)
}

// Open returns the Backend for the files below a URL. It sends no request.
func Open(_ context.Context, location string) (storage.Backend, error) {
	base, err := url.Parse(location)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		// The parser's error would repeat a password.
		return nil, errors.New("httpfs: the URL is not of the form https://host/path, with special characters percent-encoded")
	}
	client := &fetch.Client{Policy: remote.NewPolicy(remote.Describe), Home: base, Explain: explain}
	if base.User != nil {
		password, _ := base.User.Password()
		client.Authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(base.User.Username()+":"+password))
	}
	base.RawQuery = escape(base.RawQuery)
	return &backend{fetch.ReadOnly(strings.TrimSuffix(fetch.Public(base), "/")), client}, nil
}

func explain(resp *http.Response, e *remote.Error) {
	switch resp.StatusCode {
	case http.StatusNotFound, http.StatusGone:
		e.Kind = fs.ErrNotExist
	case http.StatusUnauthorized:
		e.Text += ": it wants a user and password, as in https://user:password@host/path"
	case http.StatusForbidden:
		e.Text += ": the file is missing or private, or the URL's signature has expired"
	}
}

type backend struct {
	fetch.ReadOnly
	client *fetch.Client
}

func (b *backend) List(context.Context, string) ([]storage.Entry, error) {
	return nil, fmt.Errorf("%s can only be read, and only file by file: a web server has no listing: %w", b, errors.ErrUnsupported)
}

func (b *backend) Open(ctx context.Context, name string) (storage.File, error) {
	if err := storage.CheckName("open", name); err != nil {
		return nil, err
	}
	u, err := url.Parse(b.String() + "/" + strings.ReplaceAll(escape(name), "?", "%3F"))
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	u.RawQuery = b.client.Home.RawQuery
	r := &resource{name: b.String() + "/" + name, policy: b.client.Policy, link: b.client.Link(u), address: addressHash(u, b.client.Home.User)}
	f, err := r.open(ctx)
	if remote.Answered(err, http.StatusForbidden) {
		err = maybeMissingError{err}
	}
	return f, err
}

// A maybeMissingError is a refusal that buckets also give for a missing file, if they may not be listed.
type maybeMissingError struct{ error }

func (e maybeMissingError) Unwrap() []error { return []error{e.error, fs.ErrNotExist} }

var unescaped = regexp.MustCompile(`%[0-9A-Fa-f]{2}|[^-\w.~!$&'()*+,;=:@/?]`)

// escape encodes what cannot be in a URL. All else stays as it is, since a signature may cover it.
func escape(text string) string {
	return unescaped.ReplaceAllStringFunc(text, func(match string) string {
		if len(match) == 3 && match[0] == '%' {
			return match
		}
		return url.PathEscape(match)
	})
}
