package storedruns

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// inventoryName is the list of what a set holds. It names the empty folders, which
// git drops, and tells a file that was lost or edited from one that is misread.
const inventoryName = "inventory.txt"

const emptyFolder = "empty-folder     "

func inventory(t *testing.T, dir string) string {
	var list strings.Builder
	root := os.DirFS(dir)
	testutil.Must(t, fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == inventoryName {
			return err
		}
		if d.IsDir() {
			entries, err := fs.ReadDir(root, name)
			if len(entries) == 0 {
				fmt.Fprintln(&list, emptyFolder+name)
			}
			return err
		}
		data, err := fs.ReadFile(root, name)
		sum := sha256.Sum256(data)
		fmt.Fprintf(&list, "%x %s\n", sum[:8], name)
		return err
	}))
	return list.String()
}

// checkedCopy returns a writable copy of a set, as it was when it was written.
func checkedCopy(t *testing.T, set string) string {
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, os.DirFS(set)))
	want, err := os.ReadFile(filepath.Join(dir, inventoryName))
	testutil.Must(t, err)
	for line := range strings.Lines(string(want)) {
		if name, ok := strings.CutPrefix(line, emptyFolder); ok {
			testutil.Must(t, os.MkdirAll(filepath.Join(dir, strings.TrimSpace(name)), 0o777))
		}
	}
	if got := inventory(t, dir); got != string(want) {
		t.Errorf("%s is not as its release wrote it: restore it from git", set)
		testutil.Equal(t, got, string(want))
	}
	return dir
}
