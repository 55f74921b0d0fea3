package azure

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

var schemes = []string{"az", "azblob", "abfs", "abfss", "wasb", "wasbs"}

const publicCloud = "core.windows.net"

// An accountName is empty if it is not known. Its cloud is empty if the name was given alone.
type accountName struct{ name, cloud string }

// A location is what a URL says.
type location struct {
	container, prefix string
	account           accountName
}

// A URL can name only Azure's own hosts. It may come from a run's records, and its host is sent a token.
const hostPattern = `([a-z0-9]{3,24})(?:\.(?:blob|dfs)\.(core\.(?:windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)))?`

var (
	hostSyntax      = regexp.MustCompile(`^` + hostPattern + `$`)
	authoritySyntax = regexp.MustCompile(`^(\$?[a-z0-9-]+)(?:@` + hostPattern + `)?$`)
)

func parseLocation(url string) (location, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	authority, prefix, _ := strings.Cut(rest, "/")
	match := authoritySyntax.FindStringSubmatch(authority)
	if match == nil || !slices.Contains(schemes, scheme) {
		// The URL is not repeated, since it may hold a secret.
		return location{}, errors.New("the URL is not of the form az://container/prefix or az://container@account/prefix, with credentials in the environment")
	}
	return location{container: match[1], prefix: prefix, account: accountName{match[2], match[3]}}, nil
}

// containerURL names the account too, so that it means the same in another environment.
func (l location) containerURL() string {
	url := "az://" + l.container
	if l.account.name != "" {
		url += "@" + l.account.name
	}
	if l.account.cloud != "" && l.account.cloud != publicCloud {
		url += ".blob." + l.account.cloud
	}
	return url
}
