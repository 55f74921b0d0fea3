package s3

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// allowUnsigned has requests go unsigned if the search for credentials ends at the
// metadata server, and fails there. Credentials that were asked for must work.
func allowUnsigned(o *s3.Options, login *bucket.Login) {
	provider := o.Credentials
	if !aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)) {
		return
	}
	setSigner(o, optionalSigner{o.HTTPSignerV4})
	o.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		found := login.Found(ctx, func() error {
			_, err := provider.Retrieve(ctx)
			return err
		})
		if !found {
			return aws.Credentials{}, nil
		}
		return provider.Retrieve(ctx)
	})
}

type optionalSigner struct{ signer s3.HTTPSignerV4 }

func (s optionalSigner) SignHTTP(ctx context.Context, key aws.Credentials, req *http.Request, payloadHash, service, region string, now time.Time, opts ...func(*v4.SignerOptions)) error {
	if !key.HasKeys() {
		return nil
	}
	return s.signer.SignHTTP(ctx, key, req, payloadHash, service, region, now, opts...)
}
