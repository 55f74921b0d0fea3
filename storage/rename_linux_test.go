package storage_test

import (
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/storagetest"
)

func TestAFolderWithoutHardLinksKeepsTheContract(t *testing.T) {
	storage.WithoutHardLinks(t)
	testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) { return storage.Dir(t.TempDir()) }))
}
