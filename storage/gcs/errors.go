package gcs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"cloud.google.com/go/auth"
	"google.golang.org/api/googleapi"

	"github.com/cairn/cairn/storage/internal/remote"
)

func describe(err error) *remote.Error {
	if refusal, ok := errors.AsType[*auth.Error](err); ok && refusal.Response != nil {
		status := refusal.Response.StatusCode
		e := remote.Answer(status, fmt.Sprintf("the credentials got no token: status %d: %.300s", status, refusal.Body))
		if !e.Transient {
			e.Status, e.Kind = http.StatusUnauthorized, fs.ErrPermission
		}
		return e
	}
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return remote.Describe(err)
	}
	message := cmp.Or(answer.Message, strings.TrimSpace(answer.Body), http.StatusText(answer.Code))
	e := remote.Answer(answer.Code, fmt.Sprintf("status %d: %.500s", answer.Code, message))
	// The bytes were damaged on the way.
	e.Transient = e.Transient || answer.Code == http.StatusBadRequest && strings.Contains(message, "CRC32C")
	return e
}

// aboutObject marks the 404 of a request for one object as its absence, unless it is the bucket's.
// Only the message tells them apart.
func aboutObject(err error) error {
	if !isNotFound(err) {
		return err
	}
	e := describe(err)
	if !strings.Contains(e.Text, "bucket does not exist") {
		e.Kind = fs.ErrNotExist
	}
	return e
}

func isNotFound(err error) bool { return err != nil && describe(err).Status == http.StatusNotFound }
