package repair

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
)

func TestRollbackAbandonsTheLaterCheckpoints(t *testing.T) {
	j := newJob(t)
	j.trainTo(6)
	got, err := j.rollBack(2)
	testutil.Must(t, err)
	testutil.Equal(t, got, Rollback{Step: 2, Abandoned: []catalog.ID{{Step: 4, Attempt: 1}, {Step: 6, Attempt: 1}}})
	testutil.Equal(t, j.trainTo(3), numbers(0, 6))
}

func TestRollbackDropsTheCursor(t *testing.T) {
	j := newJob(t)
	j.resume = cairn.FromCursor
	j.crashAfter(3)
	_, err := j.rollBack(2)
	testutil.Must(t, err)
	testutil.Equal(t, j.trainTo(4), numbers(4, 8))
}

func TestUndoReturnsAndCanBeUndone(t *testing.T) {
	j := newJob(t)
	j.trainTo(6)
	_, err := j.rollBack(2)
	testutil.Must(t, err)
	for _, want := range []int64{6, 2, 6} {
		got, err := j.undo()
		testutil.Must(t, err)
		testutil.Equal(t, got.Step, want)
	}
	testutil.Equal(t, j.trainTo(6), numbers(0, 12))
}

func TestRollbackRefusesAStepThatItCannotResume(t *testing.T) {
	j := newJob(t)
	j.trainTo(6)
	manifest := filepath.Join(j.dir, catalog.ID{Step: 4, Attempt: 1}.Path(catalog.ManifestName))
	testutil.Edit(t, afero.NewOsFs(), manifest, testutil.FlipBit)
	for step, phrase := range map[int64]string{3: "no checkpoint of step 3", 4: "choose another step", 6: "the newest checkpoint"} {
		_, err := j.rollBack(step)
		testutil.WantError(t, err, phrase)
	}
	_, err := j.undo() // No refusal has left a record.
	testutil.WantError(t, err, "never been rolled back")
}

func TestUndoRefusesAPrunedCheckpoint(t *testing.T) {
	j := newJob(t)
	j.trainTo(4)
	_, err := j.rollBack(2)
	testutil.Must(t, err)
	testutil.Must(t, os.RemoveAll(filepath.Join(j.dir, catalog.ID{Step: 4, Attempt: 1}.Dir())))
	_, err = j.undo()
	testutil.WantError(t, err, "from step 4", "has been pruned")
}
