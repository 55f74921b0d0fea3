package storage

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

// An opener returns the back end for a URL of its scheme.
type opener = func(ctx context.Context, url string) (Backend, error)

var openers sync.Map // of opener, by scheme

// Register has [Open] take the URLs of a scheme, such as "s3". Each back end's package calls it
// as it is imported. A later call for the same scheme replaces the opener.
func Register(scheme string, open func(ctx context.Context, url string) (Backend, error)) {
	openers.Store(strings.ToLower(scheme), open)
}

// packages names the back end of each scheme that cairn has.
var packages = map[string]string{
	"hf": "hf", "http": "httpfs", "https": "httpfs",
	"s3": "s3", "s3+gcs": "s3", "s3+oss": "s3", "s3+virtual": "s3",
	"gs": "gcs", "gcs": "gcs",
	"az": "azure", "azblob": "azure", "abfs": "azure", "abfss": "azure", "wasb": "azure", "wasbs": "azure",
}

var schemeSyntax = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

// IsURL reports whether a location is a URL, rather than a path on this machine.
func IsURL(location string) bool { return schemeSyntax.MatchString(location) }

// Open returns the Backend for a folder, as [Dir] does, or for a URL. A program
// links only the back ends that it imports, so it needs a line such as
//
//	import _ "github.com/cairn/cairn/storage/s3"
func Open(ctx context.Context, location string) (Backend, error) {
	match := schemeSyntax.FindStringSubmatch(location)
	if match == nil {
		return Dir(location)
	}
	// The errors leave out the rest of the URL, which may hold a password.
	scheme := strings.ToLower(match[1])
	if open, ok := openers.Load(scheme); ok {
		return open.(opener)(ctx, scheme+location[len(scheme):])
	}
	if name, ok := packages[scheme]; ok {
		return nil, fmt.Errorf(`storage: to open %s:// URLs, import _ "github.com/cairn/cairn/storage/%s"`, scheme, name)
	}
	return nil, fmt.Errorf("storage: no back end opens %s:// URLs", scheme)
}
