package httpfs

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/cairn/cairn/storage/internal/fetch"
)

// signing matches the parameters with which S3, GCS, CloudFront and Azure sign a URL.
var signing = regexp.MustCompile(`(?i)^(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id|sig|s(t|e|p|v|r|i|s|rt|pr|ip|dd)|sk(oid|tid|t|e|s|v))$`)

// addressHash tells one file from another, but stays the same when its URL is signed again. A
// validator does not: many servers make it from the time and the size, which shards share.
func addressHash(u *url.URL, user *url.Userinfo) string {
	selector := u.RawQuery
	query, err := url.ParseQuery(selector)
	if err == nil && (query.Has("X-Amz-Signature") || query.Has("X-Goog-Signature") || query.Has("Signature") || query.Has("sig")) {
		maps.DeleteFunc(query, func(key string, _ []string) bool { return signing.MatchString(key) })
		selector = query.Encode()
	}
	sum := sha256.Sum256(fmt.Appendln(nil, fetch.Public(u), selector, user.Username()))
	return fmt.Sprintf("%x", sum[:8])
}

// validator returns what changes with a file's content, or "". A weak ETag need not.
func validator(h http.Header) string {
	if tag := h.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return strings.Trim(tag, `"`)
	}
	return h.Get("Last-Modified")
}

// isFresh reports whether a file was changed in the second in which it was sent. Another change in that
// second would leave its time the same, and so an ETag that is made from the time.
func isFresh(h http.Header) bool {
	changed, err := http.ParseTime(h.Get("Last-Modified"))
	if err != nil {
		return false
	}
	now, err := http.ParseTime(h.Get("Date"))
	return err == nil && now.Sub(changed).Abs() < time.Second
}
