package storage_test

import (
	"context"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func TestOpenGoesByTheScheme(t *testing.T) {
	storage.Register("mem", func(_ context.Context, url string) (storage.Backend, error) {
		return storage.FromAfero(afero.NewMemMapFs(), url[len("mem:/"):]), nil
	})
	dir := t.TempDir()
	for location, want := range map[string]string{dir: dir, dir + "/a://b": dir + "/a:/b", "mem://Top": "/Top", "MEM://Top": "/Top"} {
		b, err := storage.Open(t.Context(), location)
		testutil.Must(t, err)
		testutil.Equal(t, b.String(), want)
	}
	_, err := storage.Open(t.Context(), "s3://bucket")
	testutil.WantError(t, err, `import _ "github.com/cairn/cairn/storage/s3"`)
	_, err = storage.Open(t.Context(), "ftp://me:secret@host")
	testutil.Equal(t, err.Error(), "storage: no back end opens ftp:// URLs")
}
