package checkpoint_test

import (
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
)

func TestReadingWritesNothing(t *testing.T) {
	for _, disk := range []*simdisk.Disk{simdisk.New(), saved(t, 10)} {
		disk.Intercept(func(op simdisk.Op) error {
			if op.Mutates() {
				t.Errorf("a reader did %v", op)
			}
			return nil
		})
		f := open(t, disk, 0)
		if _, err := f.load(); len(disk.Files()) == 0 {
			testutil.WantIs(t, err, checkpoint.ErrNotFound)
		}
		testutil.Must(t, f.Close())
		testutil.WantError(t, f.save(20), "closed")
	}
}

func TestKeepsTheLastThreeAcrossAttempts(t *testing.T) {
	f := open(t, saved(t, 8, 9), 0)
	f.wantLoad(9)
	f.mustSave(10, 999_999_999, 1_000_000_000) // The last sorts first as text.
	f.wantFolders("10.a2", "1000000000.a2", "999999999.a2")
	open(t, f.disk, 0).wantLoad(1_000_000_000)
}

func TestStepsOnlyGoForward(t *testing.T) {
	f := open(t, saved(t, 10, 20), 0)
	testutil.WantError(t, f.save(5), "saving step 5", "already holds step 20")
	testutil.WantError(t, f.save(20), "already holds step 20")
	f.wantLoad(20)
}

func TestARollbackHoldsWithoutASave(t *testing.T) {
	f := open(t, saved(t, 500, 600, 700), 1)
	testutil.WantError(t, f.Rollback(t.Context(), 550), "[500 600 700]")
	testutil.Must(t, f.Rollback(t.Context(), 500))

	f = open(t, f.disk.PowerCut(simdisk.Loss{}), 1)
	f.wantLoad(500)
	f.mustSave(600)
	f.wantFolders("600.a1", "600.a3", "700.a1")
	testutil.Equal(t, open(t, f.disk, 1).wantLoad(600).Attempt, 3)
}

func TestADamagedStepCanBeSavedAgain(t *testing.T) {
	f := open(t, simdisk.New(), 2)
	f.mustSave(10, 20)
	testutil.Edit(t, f.disk, file(20, weights), testutil.FlipBit)
	f.wantLoad(10)
	f.mustSave(20)
	f.wantFolders("10.a1", "20.a1", "20.a2")
	testutil.Equal(t, len(open(t, f.disk, 0).wantLoad(20).Skipped), 0)
}

func TestAZombieCanNeitherSaveNorPrune(t *testing.T) {
	zombie := open(t, simdisk.New(), 1)
	zombie.mustSave(10)
	heir := open(t, zombie.disk, 1)
	// The heir begins at the last moment at which the zombie cannot notice.
	zombie.disk.Intercept(func(op simdisk.Op) error {
		if op.Name == "stat" && op.Path == file(20, catalog.ManifestName) {
			zombie.disk.Intercept(nil)
			testutil.Must(t, zombie.disk.Rename(root+"/attempts/.later", root+"/"+catalog.AttemptPath(2)))
		}
		return nil
	})
	heir.wantLoad(10)
	attempt, err := heir.Begin(t.Context())
	testutil.Must(t, err)
	testutil.Equal(t, attempt, 2)
	testutil.Must(t, zombie.disk.Rename(root+"/"+catalog.AttemptPath(2), root+"/attempts/.later"))

	testutil.WantError(t, zombie.save(20), "another attempt")
	testutil.WantError(t, zombie.save(30), "another attempt")
	heir.wantFolders("10.a1", "20.a1")
	open(t, zombie.disk, 1).wantLoad(10)
}

func TestASaveBetweenLoadAndBeginIsNoticed(t *testing.T) {
	first := open(t, simdisk.New(), 0)
	first.mustSave(10)
	second := open(t, first.disk, 0)
	second.wantLoad(10)
	first.mustSave(20)
	testutil.WantError(t, second.save(30), "changed since the load")
	second.wantLoad(20)
	second.mustSave(30)
}

func TestLeftoversAreSweptAtLaunch(t *testing.T) {
	f := open(t, saved(t, 10, 20), 0)
	testutil.Must(t, f.disk.Remove(file(20, catalog.ManifestName)))
	testutil.Must(t, f.disk.Remove(file(20, "counts.r0.json")))
	testutil.Equal(t, len(f.wantLoad(10).Skipped), 0)
	_, err := f.Begin(t.Context())
	testutil.Must(t, err)
	f.wantFolders("10.a1")
}

func TestADamagedAttemptRecordNeedsADecision(t *testing.T) {
	f := open(t, saved(t, 10, 20, 30), 0)
	testutil.Must(t, f.Rollback(t.Context(), 10))
	f.mustSave(15)
	record := root + "/" + catalog.AttemptPath(2)
	testutil.Edit(t, f.disk, record, testutil.FlipBit)

	f = open(t, f.disk, 0)
	_, err := f.load()
	testutil.WantError(t, err, record, "remove it")

	testutil.Must(t, f.disk.Remove(record))
	f.wantLoad(15)
	testutil.WantText(t, f.log.String(), "attempt records are missing")
	f.mustSave(16)
	testutil.Equal(t, open(t, f.disk, 0).wantLoad(16).Attempt, 3)
}

func TestPruneKeepsTheLastGoodCheckpoint(t *testing.T) {
	f := open(t, saved(t, 5, 10, 20, 30), 2)
	testutil.Edit(t, f.disk, file(20, weights), testutil.FlipBit)
	testutil.Edit(t, f.disk, file(30, weights), testutil.FlipBit)
	testutil.Must(t, f.Prune(t.Context()))
	f.wantFolders("10.a1", "20.a1", "30.a1")

	testutil.Edit(t, f.disk, file(10, weights), testutil.FlipBit)
	testutil.WantIs(t, f.Prune(t.Context()), checkpoint.ErrDamaged)
	f.wantFolders("10.a1", "20.a1", "30.a1")
}
