package storedruns

import (
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/testutil"
)

// anonymize takes the machine's name out of the locks, and its paths out of the
// supervisor's logs. Neither has a checksum.
func anonymize(t *testing.T, dir string) {
	host, err := os.Hostname()
	testutil.Must(t, err)
	neutral := strings.NewReplacer(" on "+host+",", " on node.example,", dir+"/", "", dir, ".")
	for name, content := range testutil.Tree(t, dir) {
		if filepath.Ext(name) == ".lock" || filepath.Base(filepath.Dir(name)) == "launches" && filepath.Ext(name) == ".log" {
			testutil.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(neutral.Replace(content)), 0o666))
		}
	}
}

// checkAnonymous fails if a file tells of the machine that wrote it.
func checkAnonymous(t *testing.T, dir string) {
	host, err := os.Hostname()
	testutil.Must(t, err)
	me, err := user.Current()
	testutil.Must(t, err)
	checkout := filepath.Dir(testutil.Testdata(t, ""))
	// A short name turns up by chance among other bytes, so only text is searched for those.
	names := regexp.MustCompile(`\b(` + regexp.QuoteMeta(host) + `|` + regexp.QuoteMeta(me.Username) + `)\b`)
	for name, content := range testutil.Tree(t, dir) {
		for _, path := range []string{os.TempDir(), me.HomeDir, checkout} {
			if path = filepath.Clean(path) + "/"; strings.Contains(content, path) {
				t.Fatalf("%s holds the path %s", name, path)
			}
		}
		if found := names.FindString(content); found != "" && utf8.ValidString(content) {
			t.Fatalf("%s holds the name %q", name, found)
		}
	}
}
