package azure

import (
	"context"
	"errors"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// The SDK decodes any page of XML, or none, as an empty listing.
var errNoListing = errors.New("the answer is not a listing of Azure Blob Storage: check the endpoint")

func (b *backend) ListObjects(ctx context.Context, q bucket.Query, token string) (keys []string, next string, err error) {
	var marker *string
	if token != "" {
		marker = &token
	}
	include := container.ListBlobsInclude{Metadata: true, UncommittedBlobs: !q.Shallow}
	if !q.Shallow {
		page, err := b.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{Prefix: &q.Prefix, Marker: marker, Include: include}).NextPage(ctx)
		switch {
		case err != nil:
			return nil, "", err
		case page.Segment == nil:
			return nil, "", errNoListing
		}
		return blobKeys(page.Segment.BlobItems), value(page.NextMarker), nil
	}
	page, err := b.client.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: &q.Prefix, Marker: marker, Include: include}).NextPage(ctx)
	switch {
	case err != nil:
		return nil, "", err
	case page.Segment == nil:
		return nil, "", errNoListing
	}
	keys = blobKeys(page.Segment.BlobItems)
	for _, folder := range page.Segment.BlobPrefixes {
		keys = append(keys, value(folder.Name))
	}
	return keys, value(page.NextMarker), nil
}

func blobKeys(blobs []*container.BlobItem) (keys []string) {
	for _, item := range blobs {
		key := value(item.Name)
		if isFolder(item.Metadata) {
			key += "/"
		}
		keys = append(keys, key)
	}
	return keys
}
