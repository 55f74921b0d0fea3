package azure

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/cairn/cairn/storage/internal/bucket"
	"github.com/cairn/cairn/storage/internal/remote"
)

// An account is a storage account, and the secret that the environment has for it, if any.
type account struct {
	accountName
	endpoint string // empty for the usual one
	key, sas string
}

// findAccount returns the wanted account or, if that has no name, the environment's.
func findAccount(want accountName) (account, error) {
	fromVariables := account{
		accountName: accountName{name: cmp.Or(os.Getenv("AZURE_STORAGE_ACCOUNT"), os.Getenv("AZURE_STORAGE_ACCOUNT_NAME"), want.name)},
		key:         cmp.Or(os.Getenv("AZURE_STORAGE_KEY"), os.Getenv("AZURE_STORAGE_ACCOUNT_KEY")),
		sas:         os.Getenv("AZURE_STORAGE_SAS_TOKEN"),
	}
	known := []account{fromVariables, {accountName: want}}
	if text := os.Getenv("AZURE_STORAGE_CONNECTION_STRING"); text != "" {
		a, err := parseConnectionString(text)
		if err != nil {
			return account{}, err
		}
		known = append([]account{a}, known...)
	}
	for _, a := range known {
		if (a.name != "" || a.endpoint != "") && (want.name == "" || want.name == a.name) {
			a.cloud = cmp.Or(want.cloud, a.cloud, publicCloud)
			return a, nil
		}
	}
	return account{}, errors.New("the storage account is unknown: write az://container@account/prefix, or set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
}

// parseConnectionString differs from the SDK's in that it tells the account's name, and needs no secret.
func parseConnectionString(text string) (account, error) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		fields[strings.ToLower(name)] = value
	}
	a := account{accountName: accountName{name: fields["accountname"]}, endpoint: fields["blobendpoint"], key: fields["accountkey"], sas: fields["sharedaccesssignature"]}
	if a.endpoint == "" && a.name != "" {
		a.endpoint = "https://" + a.name + ".blob." + cmp.Or(fields["endpointsuffix"], publicCloud)
	}
	endpoint, err := url.Parse(a.endpoint)
	if err != nil || endpoint.Host == "" || endpoint.RawQuery != "" {
		return a, errors.New("AZURE_STORAGE_CONNECTION_STRING needs an AccountName, or a BlobEndpoint that is a URL without a query")
	}
	if host := hostSyntax.FindStringSubmatch(endpoint.Hostname()); host != nil && host[2] != "" {
		a.name, a.cloud = cmp.Or(a.name, host[1]), host[2]
	}
	return a, nil
}

func (a account) connect(name string, login *bucket.Login) (*container.Client, error) {
	address := strings.TrimSuffix(cmp.Or(a.endpoint, "https://"+a.name+".blob."+a.cloud), "/") + "/" + name
	opts := &container.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: remote.NewTransport(), Retry: policy.RetryOptions{MaxRetries: -1}}}
	switch {
	case a.key != "":
		key, err := container.NewSharedKeyCredential(a.name, a.key)
		if err != nil {
			return nil, fmt.Errorf("the key of the account %q is not base64", a.name)
		}
		return container.NewClientWithSharedKeyCredential(address, key, opts)
	case a.sas != "":
		query, err := url.ParseQuery(strings.TrimPrefix(strings.TrimSpace(a.sas), "?"))
		if err != nil {
			return nil, fmt.Errorf("the SAS token of the account %q is not the query of a URL", a.name)
		}
		address += "?" + query.Encode()
	case strings.HasPrefix(address, "https://"): // A token must not travel in the clear.
		opts.PerRetryPolicies = []policy.Policy{&optionalToken{login: login, find: defaultCredential}}
	}
	return container.NewClientWithNoCredential(address, opts)
}

func defaultCredential() (azcore.TokenCredential, error) {
	return azidentity.NewDefaultAzureCredential(nil)
}

// An optionalToken adds a token to each request, if there is a credential that gets one.
type optionalToken struct {
	login  *bucket.Login
	find   func() (azcore.TokenCredential, error)
	bearer policy.Policy
}

func (o *optionalToken) Do(req *policy.Request) (*http.Response, error) {
	ctx, scopes := req.Raw().Context(), []string{"https://storage.azure.com/.default"}
	found := o.login.Found(ctx, func() error {
		credential, err := o.find()
		if err != nil {
			return err
		}
		o.bearer = runtime.NewBearerTokenPolicy(credential, scopes, nil)
		_, err = credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: scopes})
		return err
	})
	if !found {
		return req.Next()
	}
	return o.bearer.Do(req)
}
