// Package azure is the [storage.Backend] for Azure Blob Storage, with or without a
// hierarchical namespace. It takes these URLs:
//
//	az://container/prefix          the account comes from the environment
//	az://container@account/prefix
//	abfss://container@account.dfs.core.windows.net/prefix
//
// The schemes azblob, abfs, abfss, wasb and wasbs mean the same as az.
//
// The first of these that is set for the account gives access to it:
// AZURE_STORAGE_CONNECTION_STRING; AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY or
// AZURE_STORAGE_SAS_TOKEN; the SDK's DefaultAzureCredential. Without any, a public container
// can be read.
//
// A large file is sent as blocks of 8 MiB, eight at once. The service discards the blocks of an
// unfinished file after a week. Requests are repeated, and open files behave, as in package s3.
package azure

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/bucket"
)

func init() {
	for _, scheme := range schemes {
		storage.Register(scheme, Open)
	}
}

// Open returns the Backend for a URL. Its prefix is optional and is not percent-decoded.
//
// Open sends no request, so a missing container fails the first use.
func Open(_ context.Context, url string) (storage.Backend, error) {
	b, err := open(url)
	if err != nil {
		return nil, fmt.Errorf("azure: %w", err)
	}
	return b, nil
}

// A backend is a bucket.Backend, and the bucket.Service below it.
type backend struct {
	*bucket.Backend
	client *container.Client
	login  bucket.Login
}

func open(url string) (*backend, error) {
	l, err := parseLocation(url)
	if err != nil {
		return nil, err
	}
	a, err := findAccount(l.account)
	if err != nil {
		return nil, err
	}
	b := new(backend)
	if b.client, err = a.connect(l.container, &b.login); err != nil {
		return nil, err
	}
	l.account = a.accountName
	b.Backend, err = bucket.New(b, b.login.Policy(describe), l.containerURL(), l.prefix, bucket.DefaultParts)
	return b, err
}
