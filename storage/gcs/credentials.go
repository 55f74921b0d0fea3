package gcs

import (
	"net/http"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	api "google.golang.org/api/storage/v1"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

func defaultCredentials() (*auth.Credentials, error) {
	// A refresh in the background would outlive the run.
	return credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{api.CloudPlatformScope}, DisableAsyncRefresh: true, Logger: quiet})
}

// authorize adds a token to each request, if find has credentials.
func authorize(send remote.Transport, login *bucket.Login, find func() (*auth.Credentials, error)) remote.Transport {
	authorized := &http.Client{Transport: send}
	return func(req *http.Request) (*http.Response, error) {
		found := login.Found(req.Context(), func() error {
			creds, err := find()
			if err != nil {
				return err
			}
			return httptransport.AddAuthorizationMiddleware(authorized, creds)
		})
		if !found {
			return send(req)
		}
		return authorized.Transport.RoundTrip(req)
	}
}
