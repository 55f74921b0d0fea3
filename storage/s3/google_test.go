package s3

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/cairn/cairn/internal/testutil"
)

// The signature is that of curl 7.88 with --aws-sigv4 goog:goog:auto:storage.
func TestGoogleSignatureAgreesWithCurl(t *testing.T) {
	const emptyHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	req := httptest.NewRequest(http.MethodPut, "http://store.example/bucket/a%20b?uploadId=x+y&x-id=UploadPart&partNumber=1", nil)
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Set("Content-MD5", "1B2M2Y8AsgTpgAmY7PhCfg==")
	req.Header.Set("X-Amz-Meta-Cairn-Nonce", "N")
	key := aws.Credentials{AccessKeyID: "test-key", SecretAccessKey: "test-secret"}
	testutil.Must(t, googleSigner{}.SignHTTP(t.Context(), key, req, emptyHash, "s3", "us-east-1", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)))
	testutil.Equal(t, req.Header.Get("Authorization"), "GOOG4-HMAC-SHA256 Credential=test-key/20260102/auto/storage/goog4_request, "+
		"SignedHeaders=content-md5;host;x-goog-content-sha256;x-goog-date;x-goog-meta-cairn-nonce, "+
		"Signature=048c8106a7c703bdbd88d9046ea940ead001cc574625664300e770f5aa7d38eb")
}
