package gcs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cloud.google.com/go/auth"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

// Package bucket has the tests against fake-gcs-server.

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// openMock returns a back end for a service on the loopback interface, with the credentials that find has.
func openMock(t *testing.T, find func() (*auth.Credentials, error), service http.HandlerFunc) storage.Backend {
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	b := new(backend)
	opened, err := b.open(t.Context(), "gs://bucket/run", server.URL, authorize(remote.NewTransport(), &b.login, find))
	testutil.Must(t, err)
	return opened
}

func noCredentials() (*auth.Credentials, error) { return nil, errors.New("none here") }

const emptyListing = `{"kind": "storage#objects"}`

func TestOpenChecksItsURL(t *testing.T) {
	for url, want := range map[string]string{"gs://b/": "gs://b", "gcs://b.c/x/y/": "gs://b.c/x/y", "GS://b/50% x": "gs://b/50% x"} {
		b, err := storage.Open(t.Context(), url)
		testutil.Must(t, err)
		testutil.Equal(t, b.String(), want)
	}
	for url, want := range map[string]string{"gs:///x": "form", "gs://me:secret@b": "form", "gs://b/../x": "prefix", "gs://b/x?X-Goog-Signature=secret": "signature"} {
		_, err := storage.Open(t.Context(), url)
		testutil.WantError(t, err, want)
		testutil.Equal(t, strings.Contains(err.Error(), "secret"), false)
	}
}

func TestPublicBucketNeedsNoCredentials(t *testing.T) {
	b := openMock(t, noCredentials, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || r.Header.Get("Authorization") != "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, emptyListing)
	})
	_, err := b.List(t.Context(), ".")
	testutil.Must(t, err)
	err = b.Delete(t.Context(), "f")
	testutil.WantIs(t, err, fs.ErrPermission)
	testutil.WantError(t, err, "no credentials were found", "none here")
}

func TestDefaultCredentialsAreUsedAndNeverShown(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testutil.Must(t, err)
	keyText := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	for status, want := range map[int]string{http.StatusOK: "status 403", http.StatusBadRequest: "got no token"} {
		tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			if status == http.StatusOK {
				fmt.Fprint(w, `{"access_token": "secret-token", "expires_in": 3600}`)
			}
		}))
		defer tokens.Close()
		file, err := json.Marshal(map[string]string{
			"type": "service_account", "client_email": "me@example.com", "private_key": string(keyText), "token_uri": tokens.URL,
		})
		testutil.Must(t, err)
		path := filepath.Join(t.TempDir(), "credentials.json")
		testutil.Must(t, os.WriteFile(path, file, 0o600))
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)

		b := openMock(t, defaultCredentials, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "Bearer secret-token" {
				w.WriteHeader(http.StatusForbidden)
			}
			fmt.Fprint(w, emptyListing)
		})
		_, err = b.List(t.Context(), ".")
		testutil.WantIs(t, err, fs.ErrPermission)
		testutil.WantError(t, err, want)
		testutil.Equal(t, strings.Contains(err.Error(), "secret"), false)
	}
}

func TestOnlyAMissingObjectIsAbsence(t *testing.T) {
	for message, absent := range map[string]bool{"No such object: bucket/run/f": true, "The specified bucket does not exist.": false} {
		b := openMock(t, noCredentials, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, message, http.StatusNotFound) })
		_, err := b.Open(t.Context(), "f")
		testutil.WantError(t, err, message)
		testutil.Equal(t, errors.Is(err, fs.ErrNotExist), absent)
	}
	b := openMock(t, noCredentials, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	_, err := b.List(t.Context(), ".")
	testutil.WantError(t, err, "not a listing")
}

func TestCloneGoesOnUntilTheCopyIsDone(t *testing.T) {
	var steps testutil.Buffer
	b := openMock(t, noCredentials, func(w http.ResponseWriter, r *http.Request) {
		switch token := r.URL.Query().Get("rewriteToken"); {
		case r.Method == http.MethodPost:
			fmt.Fprintf(&steps, "%q %s;", token, r.URL.Query().Get("ifGenerationMatch"))
			fmt.Fprintf(w, `{"done": %t, "rewriteToken": "more"}`, token != "")
		case strings.HasSuffix(r.URL.Path, "/from"):
			fmt.Fprint(w, "{}")
		default:
			http.NotFound(w, r)
		}
	})
	testutil.Must(t, b.(storage.Cloner).Clone(t.Context(), "from", "to"))
	testutil.Equal(t, steps.String(), `"" 0;"more" 0;`)
}
