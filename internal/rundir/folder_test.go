package rundir

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testkit"
	"github.com/cairn/cairn/storage"
)

func TestAFolderWithoutARecordOfItsPlaceIsToldFromItsCopy(t *testing.T) {
	original, id := filepath.Join(t.TempDir(), "run"), &Identity{ID: "a", Storage: "s3://bucket/run"}
	folder, err := storage.Dir(original)
	testkit.Must(t, err)
	testkit.Must(t, Write(t.Context(), folder, IdentityName, *id))
	testkit.Must(t, os.MkdirAll(JournalDir(original, 0), 0o777))
	time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
	testkit.Must(t, os.CopyFS(original+"-copy", os.DirFS(original)))

	testkit.Must(t, id.CheckOwner(t.Context(), FolderAt(original)))
	testkit.WantError(t, id.CheckOwner(t.Context(), FolderAt(original+"-copy")), "is a copy of "+original)
}

func TestOnlyALaunchAdoptsAFolderFromAnotherMachine(t *testing.T) {
	here := FolderAt(t.TempDir())
	id := &Identity{ID: "a", Storage: "s3://bucket/run", Folder: Folder{"elsewhere", "/runs/lm", here.Inode + 1}}
	testkit.WantError(t, id.CheckOwner(t.Context(), here), "/runs/lm on elsewhere", "s3://bucket/run")
	testkit.Must(t, id.CheckNoCopy(t.Context(), here))
}
