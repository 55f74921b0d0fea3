package azure

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"

	"github.com/cairn/cairn/storage/internal/remote"
)

// describe leaves out the body of an answer, which can quote the request's signature.
func describe(err error) *remote.Error {
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return remote.Describe(err)
	}
	e := remote.Answer(answer.StatusCode, fmt.Sprintf("status %d: %s", answer.StatusCode, answer.ErrorCode))
	e.Code = answer.ErrorCode
	// Here a conflict is a lasting state, such as a lease or an archived blob.
	e.Transient = e.Transient && e.Status != http.StatusConflict
	switch bloberror.Code(e.Code) {
	case bloberror.BlobNotFound:
		e.Kind = fs.ErrNotExist
	case bloberror.BlobAlreadyExists:
		e.Status = http.StatusPreconditionFailed
	case bloberror.ContainerNotFound:
		e.Text = "the container does not exist: " + e.Text
	case bloberror.ResourceNotFound, "PublicAccessNotPermitted": // for a private container, without credentials
		e.Status, e.Kind = http.StatusUnauthorized, fs.ErrPermission
	case bloberror.MD5Mismatch:
		e.Transient = true
	}
	return e
}
