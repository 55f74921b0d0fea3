package rundir

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func TestAFolderWithoutARecordOfItsPlaceIsToldFromItsCopy(t *testing.T) {
	original, id := filepath.Join(t.TempDir(), "run"), &Identity{ID: "a", Storage: "s3://bucket/run"}
	folder, err := storage.Dir(original)
	testutil.Must(t, err)
	testutil.Must(t, Write(t.Context(), folder, IdentityName, *id))
	testutil.Must(t, os.MkdirAll(JournalDir(original, 0), 0o777))
	time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
	testutil.Must(t, os.CopyFS(original+"-copy", os.DirFS(original)))

	testutil.Must(t, id.CheckOwner(t.Context(), FolderAt(original)))
	testutil.WantError(t, id.CheckOwner(t.Context(), FolderAt(original+"-copy")), "is a copy of "+original)
}

func TestOnlyALaunchAdoptsAFolderFromAnotherMachine(t *testing.T) {
	here := FolderAt(t.TempDir())
	id := &Identity{ID: "a", Storage: "s3://bucket/run", Folder: Folder{"elsewhere", "/runs/lm", here.Inode + 1}}
	testutil.WantError(t, id.CheckOwner(t.Context(), here), "/runs/lm on elsewhere", "s3://bucket/run")
	testutil.Must(t, id.CheckNoCopy(t.Context(), here))
}
