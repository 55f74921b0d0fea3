package remote

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/cairn/cairn/storage"
)

// An Error is a failed request. It keeps only the text of its cause, which
// may wrap io.EOF for a dropped connection or fs.ErrNotExist for a missing
// credentials file. Callers would take those for a short or an absent object.
type Error struct {
	Text      string
	Status    int    // 0 without an answer
	Code      string // the service's name for the error
	Kind      error  // fs.ErrNotExist, fs.ErrPermission, storage.ErrFull or nil
	Transient bool   // the same request may yet succeed
	// Wait is the pause that the service has asked for before that.
	Wait time.Duration
}

// Error leaves out the password and the query of each URL in the text, since a query may hold a signature.
func (e *Error) Error() string { return urlSecrets.ReplaceAllString(e.Text, "$1$2") }

var urlSecrets = regexp.MustCompile(`(https?://)(?:[^\s"/]*@)?([^\s"?]*)(?:\?[^\s"]*)?`)

// Is reports whether target is the error's kind.
func (e *Error) Is(target error) bool { return target == e.Kind }

// Permanent reports whether the service has answered, and would answer the same again.
func (e *Error) Permanent() bool { return e.Status != 0 && !e.Transient }

// Answer classifies an answer by its HTTP status. Whether a 404 is about a file, and so
// of the kind fs.ErrNotExist, only the back end knows: it may be about the bucket or an upload.
func Answer(status int, text string) *Error {
	e := &Error{Text: text, Status: status}
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		e.Kind = fs.ErrPermission
	case http.StatusInsufficientStorage:
		e.Kind = storage.ErrFull
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		e.Transient = true
	default:
		e.Transient = status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	}
	return e
}

// Describe classifies the error of a request that got no whole answer. A fault of the
// connection may pass, unless the host's name is unknown or its certificate is refused.
func Describe(err error) *Error {
	_, unsent := errors.AsType[*url.Error](err)
	_, broken := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	unknown := lookup != nil && lookup.IsNotFound
	cut := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	return &Error{Text: err.Error(), Transient: (unsent || broken || cut) && !untrusted && !unknown}
}

// As returns the Error that err wraps, or nil.
func As(err error) *Error {
	e, _ := errors.AsType[*Error](err)
	return e
}

// Answered reports whether err is an answer from the service with the given HTTP status.
func Answered(err error, status int) bool {
	e := As(err)
	return e != nil && e.Status == status
}
