package azure

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// An upload stages blocks, and then commits their list.
type upload struct {
	backend *backend
	target  bucket.Target
}

func (b *backend) StartUpload(_ context.Context, t bucket.Target) (bucket.Upload, error) {
	return upload{b, t}, nil
}

// blockID holds the nonce, because all writers of a name stage their blocks in one place.
func (u upload) blockID(number int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s-%05d", u.target.Nonce, number))
}

func (u upload) SendPart(ctx context.Context, number int, data []byte) error {
	_, err := u.backend.blob(u.target.Key).StageBlock(ctx, u.blockID(number), body(data), &blockblob.StageBlockOptions{TransactionalValidation: checksum(data)})
	return err
}

func (u upload) Finish(ctx context.Context, parts int) error {
	var ids []string
	for i := range parts {
		ids = append(ids, u.blockID(i+1))
	}
	t := u.target
	return u.backend.Publish(ctx, t, func(ctx context.Context) error {
		_, err := u.backend.blob(t.Key).CommitBlockList(ctx, ids, &blockblob.CommitBlockListOptions{Metadata: metadata{nonceKey: &t.Nonce}, AccessConditions: condition(t)})
		if bloberror.HasCode(err, bloberror.InvalidBlockList) {
			return bucket.ErrStartAgain // Another writer's commit has discarded the blocks.
		}
		return err
	})
}

// Clean leaves the blocks to the service. They go only with their blob, which another writer may have committed.
func (upload) Clean(context.Context, bool) error { return nil }
