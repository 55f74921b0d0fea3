// Package storeurl takes apart a URL that names something within a store, such as a file or a glob.
package storeurl

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	// The static folders of a web address belong to its store, so that nothing rewrites them.
	webSyntax = regexp.MustCompile(`(?is)^(https?://[^/?#]*(?:/[^?#{*\[]*)?)(?:/([^?#]*))(\?[^#]*)?`)
	webHost   = regexp.MustCompile(`(?is)^(https?://[^/?#]*)()(\?[^#]*)?`)
	// A revision has no slash, except those of pull requests and of the Hub's conversions.
	hubSyntax    = regexp.MustCompile(`(?s)^((?i:hf)://(?:(?:datasets|models|spaces)/)?[^/@]*(?:/[^/@]+)?(?:@(?:refs/pr/\d+|refs/convert/\w+|[^/]*))?)(?:/(.*))?()$`)
	bucketSyntax = regexp.MustCompile(`(?s)^([^/]*//[^/]*)/?(.*)()$`)
)

// Split returns the URL of a store, which keeps any password and query, and a name within the store. The
// name of the store itself is ".".
func Split(url string) (store, name string) {
	for _, syntax := range []*regexp.Regexp{webSyntax, webHost, hubSyntax, bucketSyntax} {
		if parts := syntax.FindStringSubmatch(url); parts != nil {
			return parts[1] + parts[3], cmp.Or(strings.TrimSuffix(parts[2], "/"), ".")
		}
	}
	return url, "."
}

// Query returns the query of a web address, with its question mark. Elsewhere that is a wildcard.
func Query(location string) string {
	if at := strings.IndexAny(location, "?#"); at >= 0 && webHost.MatchString(location) {
		return location[at:]
	}
	return ""
}

var credentials = regexp.MustCompile(`(?i)([a-z]://[^/\s:@]*:)[^/\s]+(@)|([?&](?:sig|[a-z-]*signature|[a-z_-]*token)=)[^&\s]+`)

// Conceal returns a text without the passwords, signatures and tokens of its URLs.
func Conceal(text string) string { return credentials.ReplaceAllString(text, "${1}${3}xxxxx${2}") }

// Extend adds a suffix to the last name in a path or URL.
func Extend(location, suffix string) string {
	query := Query(location)
	return strings.TrimSuffix(location, query) + suffix + query
}
