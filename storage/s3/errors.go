package s3

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

func describe(err error) *remote.Error {
	e := &remote.Error{Text: err.Error()}
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		e = remote.Answer(answer.HTTPStatusCode(), e.Text)
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		e.Code = api.ErrorCode()
	}
	switch {
	case e.Code == "NoSuchKey": // Any other 404 is about the bucket or an upload, or is not from S3.
		e.Kind = fs.ErrNotExist
	case e.Code == "NoSuchBucket":
		e.Text = "the bucket does not exist: " + e.Text
	case e.Code == "PermanentRedirect":
		e.Text = "the bucket is in another region, which AWS_REGION must name: " + e.Text
	case e.Code == "FileAlreadyExists": // from Alibaba, with the status 409
		e.Status, e.Transient = http.StatusPreconditionFailed, false
	case strings.HasSuffix(e.Code, "QuotaExceeded"), strings.HasSuffix(e.Code, "StorageFull"):
		e.Kind = storage.ErrFull // S3 itself has no quotas.
	}
	garbled := e.Code == "" && (e.Status/100 == 2 || errors.Is(err, io.ErrUnexpectedEOF))
	e.Transient = !e.Is(storage.ErrFull) && (e.Transient || transientCode(e.Code) || garbled ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool())
	return e
}

func transientCode(code string) bool {
	switch code {
	case "InternalError", "ServiceUnavailable", "SlowDown", "BadDigest", "IncompleteBody", "RequestTimeTooSkewed":
		return true
	}
	return false
}

// hasCode reports whether err is an answer with the given name.
func hasCode(err error, code string) bool {
	e := remote.As(err)
	return e != nil && e.Code == code
}
