package s3

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// A dialect is how a service differs from a general purpose bucket of Amazon's.
type dialect struct {
	// ifAbsent is the header that refuses to replace an object.
	ifAbsent header
	// virtualHost is set if the service refuses a bucket's name in the path.
	virtualHost bool
	// express is set for a directory bucket, which knows no MD5.
	express bool
	// google is set for Google Cloud Storage, which google.go describes.
	google bool
}

type header struct{ name, value string }

const plainScheme, virtualScheme = "s3", "s3+virtual"

var ifNoneMatch = header{"If-None-Match", "*"}

// dialects are named by a URL's scheme.
var dialects = map[string]dialect{
	plainScheme:   {ifAbsent: ifNoneMatch},
	virtualScheme: {ifAbsent: ifNoneMatch, virtualHost: true},
	"s3+oss":      {ifAbsent: header{"X-Oss-Forbid-Overwrite", "true"}, virtualHost: true},
	"s3+gcs":      {ifAbsent: header{"X-Goog-If-Generation-Match", "0"}, google: true},
}

// domains holds the scheme that the endpoints in a domain imply.
var domains = map[string]string{
	"googleapis.com": "s3+gcs", "aliyuncs.com": "s3+oss", "cwobject.com": virtualScheme, "cwlota.com": virtualScheme,
}

// impliedScheme returns the scheme of an endpoint's dialect.
func impliedScheme(endpoint *string) string {
	u, err := url.Parse(aws.ToString(endpoint))
	if err != nil {
		return plainScheme
	}
	for domain, scheme := range domains {
		if strings.HasSuffix("."+strings.ToLower(u.Hostname()), "."+domain) {
			return scheme
		}
	}
	return plainScheme
}

// schemeOf returns the scheme with which [Open] addresses an endpoint as a client does.
func schemeOf(o s3.Options) string {
	if o.BaseEndpoint != nil && !o.UsePathStyle && impliedScheme(o.BaseEndpoint) == plainScheme {
		return virtualScheme
	}
	return plainScheme
}

func chooseDialect(scheme string, endpoint *string, bucketName string) dialect {
	if scheme == plainScheme {
		scheme = impliedScheme(endpoint)
	}
	d := dialects[scheme]
	d.express = strings.HasSuffix(bucketName, "--x-s3") || strings.HasSuffix(bucketName, "--xa-s3")
	return d
}

func (d dialect) adapt(o *s3.Options) {
	if d.virtualHost || d.express {
		o.UsePathStyle = false
	}
	if d.google {
		adaptToGoogle(o)
	}
}

// condition is the option for the request that publishes a target.
func (d dialect) condition(t bucket.Target) func(*s3.Options) {
	return func(o *s3.Options) {
		if t.Exclusive {
			o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue(d.ifAbsent.name, d.ifAbsent.value))
		}
	}
}

// A checksum lets the service refuse bytes that were damaged on the way. One of its fields is set.
type checksum struct{ md5, crc32 *string }

func (d dialect) checksum(data []byte) checksum {
	if d.express {
		return checksum{crc32: new(base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))))}
	}
	sum := md5.Sum(data)
	return checksum{md5: new(base64.StdEncoding.EncodeToString(sum[:]))}
}
