package s3

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

// Google Cloud Storage ignores If-None-Match on a write, and refuses its own condition beside
// any x-amz header, of which Amazon's signature needs two. So all requests carry Google's names for
// those headers, and Google's form of the signature. That also leaves Accept-Encoding unsigned,
// which Google changes on the way.

const amazonPrefix, googlePrefix = "X-Amz-", "X-Goog-"

func adaptToGoogle(o *s3.Options) {
	client := o.HTTPClient
	setSigner(o, googleSigner{})
	o.HTTPClient = remote.Transport(func(req *http.Request) (*http.Response, error) {
		resp, err := client.Do(req)
		if err == nil {
			renameHeaders(resp.Header, googlePrefix+"Meta-", amazonPrefix+"Meta-")
		}
		return resp, err
	})
}

func renameHeaders(h http.Header, from, to string) {
	for name, values := range h.Clone() {
		if rest, ok := strings.CutPrefix(http.CanonicalHeaderKey(name), from); ok {
			delete(h, name)
			h[to+rest] = values
		}
	}
}

// A googleSigner signs with GOOG4-HMAC-SHA256.
type googleSigner struct{}

func (googleSigner) SignHTTP(_ context.Context, key aws.Credentials, req *http.Request, payloadHash, _, _ string, now time.Time, _ ...func(*v4.SignerOptions)) error {
	stamp := now.UTC().Format("20060102T150405Z")
	renameHeaders(req.Header, amazonPrefix, googlePrefix)
	req.Header.Set(googlePrefix+"Date", stamp)
	req.Header.Set(googlePrefix+"Content-Sha256", payloadHash)
	query := req.URL.Query()
	query.Del("x-id") // The SDK's name for the operation means nothing to Google.
	req.URL.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")

	signed := map[string]string{"host": cmp.Or(req.Host, req.URL.Host)}
	for name, values := range req.Header {
		if strings.HasPrefix(name, googlePrefix) || name == "Content-Md5" {
			signed[strings.ToLower(name)] = strings.Join(values, ",")
		}
	}
	names := slices.Sorted(maps.Keys(signed))
	canonical := []string{req.Method, req.URL.EscapedPath(), req.URL.RawQuery}
	for _, name := range names {
		canonical = append(canonical, name+":"+signed[name])
	}
	canonical = append(canonical, "", strings.Join(names, ";"), payloadHash)

	const algorithm = "GOOG4-HMAC-SHA256"
	scope := stamp[:8] + "/auto/storage/goog4_request"
	message := fmt.Sprintf("%s\n%s\n%s\n%x", algorithm, stamp, scope, sha256.Sum256([]byte(strings.Join(canonical, "\n"))))
	signature := []byte("GOOG4" + key.SecretAccessKey)
	for _, text := range append(strings.Split(scope, "/"), message) {
		mac := hmac.New(sha256.New, signature)
		mac.Write([]byte(text))
		signature = mac.Sum(nil)
	}
	req.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s/%s, SignedHeaders=%s, Signature=%x",
		algorithm, key.AccessKeyID, scope, strings.Join(names, ";"), signature))
	return nil
}

// A stagedUpload goes to a scratch object, which is then copied to the final target, because
// Google ignores a condition on a multipart upload.
type stagedUpload struct {
	*upload
	final bucket.Target
}

func (u stagedUpload) Finish(ctx context.Context, parts int) error {
	if err := u.upload.Finish(ctx, parts); err != nil {
		return err
	}
	return u.backend.copyWhole(ctx, u.target.Key, u.final)
}

func (u stagedUpload) Clean(ctx context.Context, finished bool) error {
	return cmp.Or(u.upload.Clean(ctx, finished), u.backend.DeleteScratch(ctx, u.final))
}
