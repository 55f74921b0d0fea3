package s3

import (
	"errors"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn/cairn/storage"
)

// A requestError is a failed request. It keeps only the text of its cause, which
// may wrap io.EOF for a dropped connection or fs.ErrNotExist for a missing
// credentials file. Callers would take those for a short or an absent object.
type requestError struct {
	text      string
	status    int    // 0 without an answer
	code      string // the service's name for the error
	transient bool   // the same request may yet succeed
}

func (e *requestError) Error() string {
	switch e.code {
	case "NoSuchBucket":
		return "the bucket does not exist: " + e.text
	case "PermanentRedirect":
		return "the bucket is in another region, which AWS_REGION must name: " + e.text
	}
	return e.text
}

func (e *requestError) Is(target error) bool {
	switch target {
	case fs.ErrNotExist:
		// Any other 404 is about the bucket or an upload, or is not from S3.
		return e.code == "NoSuchKey"
	case fs.ErrPermission:
		return e.status == http.StatusForbidden && !e.full()
	case storage.ErrFull:
		return e.full()
	}
	return false
}

// Permanent reports whether the service has answered, and would answer the same again.
func (e *requestError) Permanent() bool { return e.status != 0 && !e.transient }

// full recognises the answers of compatible services, since S3 itself has no quotas.
func (e *requestError) full() bool {
	return e.status == http.StatusInsufficientStorage ||
		strings.HasSuffix(e.code, "QuotaExceeded") || strings.HasSuffix(e.code, "StorageFull")
}

func describe(err error) *requestError {
	if e, ok := errors.AsType[*requestError](err); ok {
		return e
	}
	e := &requestError{text: err.Error()}
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		e.status = answer.HTTPStatusCode()
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		e.code = api.ErrorCode()
	}
	_, garbled := errors.AsType[*smithy.DeserializationError](err)
	e.transient = !e.full() && (transientStatus(e.status) || transientCode(e.code) ||
		garbled && e.status < http.StatusMultipleChoices ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool())
	return e
}

func transientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	}
	return status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

func transientCode(code string) bool {
	switch code {
	case "InternalError", "ServiceUnavailable", "SlowDown", "BadDigest", "IncompleteBody", "RequestTimeTooSkewed":
		return true
	}
	return false
}

// answered reports whether err is an answer from the service with the given HTTP status.
func answered(err error, status int) bool {
	e, ok := errors.AsType[*requestError](err)
	return ok && e.status == status
}
