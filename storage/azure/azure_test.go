package azure

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/bucket"
)

// Package bucket has the tests against Azurite.

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// setenv leaves only the given variables of Azure Storage set. Their names lack the common start.
func setenv(t *testing.T, entries ...string) {
	const start = "AZURE_STORAGE_"
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, start) {
			t.Setenv(name, "")
		}
	}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(start+name, value)
	}
}

func TestURLAndEnvironmentNameTheContainer(t *testing.T) {
	const mine, theirs = "https://mine.blob.core.windows.net/box", "https://theirs.blob.core.windows.net/box"
	for _, c := range []struct {
		url           string
		env           []string
		name, address string
	}{
		{"az://box/a/", []string{"ACCOUNT=mine", "KEY=c2VjcmV0"}, "az://box@mine/a", mine},
		{"azblob://box", []string{"ACCOUNT_NAME=mine", "SAS_TOKEN=?sig=secret"}, "az://box@mine", mine + "?sig=secret"},
		{"az://box@theirs/a", []string{"ACCOUNT=mine", "SAS_TOKEN=sig=secret"}, "az://box@theirs/a", theirs},
		{"az://box@theirs/a", []string{"SAS_TOKEN=sig=secret"}, "az://box@theirs/a", theirs + "?sig=secret"},
		{"abfss://box@theirs.dfs.core.windows.net/a", []string{"CONNECTION_STRING=AccountName=mine;SharedAccessSignature=sig=secret"}, "az://box@theirs/a", theirs},
		{"abfs://box/a", []string{"CONNECTION_STRING=BlobEndpoint=https://mine.blob.core.windows.net/;SharedAccessSignature=sig=secret"}, "az://box@mine/a", mine + "?sig=secret"},
		{"wasbs://box@mine.blob.core.chinacloudapi.cn", nil, "az://box@mine.blob.core.chinacloudapi.cn", "https://mine.blob.core.chinacloudapi.cn/box"},
	} {
		setenv(t, c.env...)
		for _, url := range []string{c.url, c.name} {
			b, err := storage.Open(t.Context(), url)
			testutil.Must(t, err)
			testutil.Equal(t, []string{b.String(), b.(*backend).client.URL()}, []string{c.name, c.address})
		}
	}
}

func TestOpenRefusesWithoutShowingSecrets(t *testing.T) {
	for _, c := range []struct{ url, env, want string }{
		{"az://box/a", "ACCOUNT=", "account is unknown"},
		{"az://box:secret@mine/a", "ACCOUNT=", "form"},
		{"az://box@mine.blob.example.com/a", "ACCOUNT=", "form"},
		{"az://box@mine/a?sv=1&sig=secret", "ACCOUNT=", "signature"},
		{"az://box@mine", "KEY=secret!", "base64"},
		{"az://box@mine", "SAS_TOKEN=sig=secret%zz", "SAS token"},
		{"az://box", "CONNECTION_STRING=secret", "AccountName"},
	} {
		setenv(t, c.env)
		_, err := storage.Open(t.Context(), c.url)
		testutil.WantError(t, err, c.want)
		testutil.Equal(t, strings.Contains(err.Error(), "secret"), false)
	}
}

// openMock returns a hurried back end that has a SAS token for a service on the loopback interface.
func openMock(t *testing.T, service http.HandlerFunc) storage.Backend {
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	setenv(t, "CONNECTION_STRING=BlobEndpoint="+server.URL+";SharedAccessSignature=sig=secret")
	b, err := open("az://box")
	testutil.Must(t, err)
	b.Policy().FirstPause, b.Policy().MaxPause = time.Millisecond, time.Millisecond
	return b
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Message>%s</Message></Error>", r.URL.RawQuery)
}

func TestErrorsAreNotAbsenceAndShowNoToken(t *testing.T) {
	for want, service := range map[string]http.HandlerFunc{
		"gave up": func(w http.ResponseWriter, r *http.Request) { proxy.Drop(w, r, nil) },
		"AuthenticationFailed": func(w http.ResponseWriter, r *http.Request) {
			refuse(w, r, http.StatusForbidden, "AuthenticationFailed")
		},
		"ResourceNotFound":         func(w http.ResponseWriter, r *http.Request) { refuse(w, r, http.StatusNotFound, "ResourceNotFound") },
		"container does not exist": func(w http.ResponseWriter, r *http.Request) { refuse(w, r, http.StatusNotFound, "ContainerNotFound") },
		"not a listing":            func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html></html>") },
	} {
		_, err := openMock(t, service).List(t.Context(), ".")
		testutil.WantError(t, err, want)
		testutil.Equal(t, []bool{strings.Contains(err.Error(), "secret"), errors.Is(err, fs.ErrNotExist)}, []bool{false, false})
	}
}

func writePage(w http.ResponseWriter, blobs, next string) {
	fmt.Fprintf(w, "<EnumerationResults><Blobs>%s</Blobs><NextMarker>%s</NextMarker></EnumerationResults>", blobs, next)
}

func TestHierarchicalNamespaceHasRealFolders(t *testing.T) {
	var deleted testutil.Buffer
	b := openMock(t, func(w http.ResponseWriter, r *http.Request) {
		switch name := strings.TrimPrefix(r.URL.Path, "/box/"); {
		case r.Method == http.MethodDelete:
			fmt.Fprint(&deleted, name, " ")
			w.WriteHeader(http.StatusAccepted)
		case !r.URL.Query().Has("comp"):
			w.Header().Set("X-Ms-Meta-Hdi_isfolder", "true")
		case !r.URL.Query().Has("marker"):
			writePage(w, "<Blob><Name>d/sub</Name><Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob>", "second")
		default:
			writePage(w, "<Blob><Name>d/sub/f</Name></Blob>", "")
		}
	})
	_, err := b.Open(t.Context(), "d")
	testutil.WantIs(t, err, fs.ErrNotExist)
	testutil.Must(t, b.DeleteAll(t.Context(), "d"))
	testutil.Equal(t, deleted.String(), "d/sub/f d/sub d ")
}

// A fixedToken is a credential that has no token if it is empty.
type fixedToken string

func (f fixedToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if f == "" {
		return azcore.AccessToken{}, errors.New("none here")
	}
	return azcore.AccessToken{Token: string(f), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func TestOnlyReadingNeedsNoToken(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			writePage(w, "", "")
		case r.Header.Get("Authorization") == "Bearer token":
			w.WriteHeader(http.StatusAccepted)
		default:
			refuse(w, r, http.StatusUnauthorized, "NoAuthenticationInformation")
		}
	}))
	defer server.Close()
	var token fixedToken
	b := new(backend)
	authorize := &optionalToken{login: &b.login, find: func() (azcore.TokenCredential, error) { return token, nil }}
	var err error
	b.client, err = container.NewClientWithNoCredential(server.URL+"/box", &container.ClientOptions{
		ClientOptions: azcore.ClientOptions{Transport: server.Client(), PerRetryPolicies: []policy.Policy{authorize}},
	})
	testutil.Must(t, err)
	b.Backend, err = bucket.New(b, b.login.Policy(describe), "az://box", "", bucket.DefaultParts)
	testutil.Must(t, err)

	_, err = b.List(t.Context(), ".")
	testutil.Must(t, err)
	testutil.WantError(t, b.Delete(t.Context(), "f"), "no credentials were found", "none here")
	token = "token"
	testutil.Must(t, b.Delete(t.Context(), "f"))
}
