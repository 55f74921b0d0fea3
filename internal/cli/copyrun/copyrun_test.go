package copyrun_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/copyrun"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

const dest = "/copy"

// train runs a job up to a step, and returns the first step that it made. Its output has a line for each.
func train(t *testing.T, dir string, opts cairn.Options, steps int64) (first int64, _ error) {
	opts.MaxSteps, opts.SaveEvery, opts.Logger = steps, 2, testutil.Quiet
	run, err := cairn.Open(t.Context(), dir, opts)
	if err != nil {
		return 0, err
	}
	defer run.Close()
	sum := []int64{0}
	run.Track("model", checkpoint.Tensors{"sum": checkpoint.TensorOf(sum)})
	out := run.Output("steps.txt")
	data, err := loader.New(loader.FromSlice(make([]int, 100)), loader.Options{Batch: 1})
	testutil.Must(t, err)
	defer data.Close()
	for b, err := range cairn.Batches(t.Context(), run, data) {
		if err != nil {
			return first, err
		}
		if first == 0 {
			first = b.Step
		}
		sum[0] += b.Step
		testutil.Equal(t, sum[0], b.Step*(b.Step+1)/2)
		run.Log("sum", float64(sum[0]))
		fmt.Fprintln(out, b.Step)
	}
	return first, nil
}

func trained(t *testing.T, opts cairn.Options, steps ...int64) (dir string) {
	dir = filepath.Join(t.TempDir(), "run")
	for _, n := range steps {
		_, err := train(t, dir, opts, n)
		testutil.Must(t, err)
	}
	return dir
}

func copyTo(t *testing.T, dir string, to storage.Backend) (copyrun.Result, error) {
	run, err := inspect.OpenRun(t.Context(), dir)
	testutil.Must(t, err)
	return copyrun.Copy(t.Context(), run, to, nil)
}

func mustCopy(t *testing.T, dir string, to storage.Backend) copyrun.Result {
	t.Helper()
	result, err := copyTo(t, dir, to)
	testutil.Must(t, err)
	return result
}

func onDisk(disk afero.Fs) storage.Backend { return storage.FromAfero(disk, dest) }

// wantToGoOn trains the copy on a disk for one step more.
func wantToGoOn(t *testing.T, disk afero.Fs, after int64) {
	t.Helper()
	first, err := train(t, dest, cairn.Options{FS: disk}, after+1)
	testutil.Must(t, err)
	testutil.Equal(t, first, after+1)
	lines, err := afero.ReadFile(disk, dest+"/output/steps.rank-0.txt")
	testutil.Must(t, err)
	testutil.Equal(t, int64(len(strings.Fields(string(lines)))), after+1)
}

func TestACopyHasAllButTheJournalAndTheLock(t *testing.T) {
	for _, compress := range []bool{false, true} {
		dir, to := trained(t, cairn.Options{Compress: compress}, 3, 6), t.TempDir()
		before := testutil.Tree(t, dir)
		folder, err := storage.Dir(to)
		testutil.Must(t, err)
		testutil.Equal(t, mustCopy(t, dir, folder).Copied, 3)
		testutil.Equal(t, testutil.Tree(t, dir), before)

		files := func(dir string) map[string]string {
			all := make(map[string]string)
			testutil.Must(t, filepath.Walk(dir, func(path string, info os.FileInfo, _ error) error {
				data, _ := os.ReadFile(path)
				if !info.IsDir() {
					all[strings.TrimPrefix(path, dir)] = string(data)
				}
				return nil
			}))
			return all
		}
		want := files(dir)
		maps.DeleteFunc(want, func(name, _ string) bool {
			return strings.HasPrefix(name, "/journal/") || strings.HasPrefix(name, "/.") || name == "/job.lock"
		})
		testutil.Equal(t, files(to), want)
	}
}

func TestACopyThatIsCutOffIsRefusedAndCanGoOn(t *testing.T) {
	testutil.Slow(t)
	dir, disk := trained(t, cairn.Options{Keep: 2}, 2, 4), simdisk.New()
	moments := simdisk.Moments(disk, func() bool { return true }, func() { mustCopy(t, dir, onDisk(disk)) })
	whole, least := mustCopy(t, dir, onDisk(simdisk.New())).Bytes, int64(1<<62)
	for i, m := range moments {
		losses := simdisk.Losses(uint64(i))
		cut := m.Disk.PowerCut(losses[i%len(losses)])
		// Only a destination without any of the run may start from nothing.
		first, err := train(t, dest, cairn.Options{FS: cut.Clone()}, 5)
		attempts, _ := catalog.Attempts(t.Context(), onDisk(cut))
		if err == nil && first != 5 && len(attempts) > 0 {
			t.Fatalf("cut before %v, the copy goes on with step %d", m.Before, first)
		}
		result, err := copyTo(t, dir, onDisk(cut))
		if err != nil {
			t.Fatalf("cut before %v: %v", m.Before, err)
		}
		if result.Present == 0 {
			least = min(least, result.Bytes)
		}
		for name := range cut.Files() {
			if strings.Contains(name, "/.") && strings.Contains(name, "checkpoints/") {
				t.Fatalf("cut before %v, %s is left", m.Before, name)
			}
		}
		wantToGoOn(t, cut, 4)
	}
	// Files that had arrived are not sent again, even of a checkpoint that was not complete.
	testutil.Equal(t, least < whole*3/4, true)
}

func TestALaterCopyAddsWhatIsNewAndKeepsARollback(t *testing.T) {
	dir, disk := trained(t, cairn.Options{}, 4), simdisk.New()
	mustCopy(t, dir, onDisk(disk))
	_, err := train(t, dir, cairn.Options{}, 6)
	testutil.Must(t, err)
	result := mustCopy(t, dir, onDisk(disk))
	testutil.Equal(t, [3]int64{int64(result.Copied), int64(result.Present), *result.Step}, [3]int64{1, 2, 6})

	folder, err := storage.Dir(dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
	testutil.Must(t, err)
	testutil.Must(t, errors.Join(store.Rollback(t.Context(), 2), store.Close()))
	mustCopy(t, dir, onDisk(disk))
	testutil.Equal(t, disk.Files()[dest+"/output/steps.rank-0.txt"], len("1\n")*6) // for an undo
	wantToGoOn(t, disk, 2)

	// The copy has now run by itself, whether or not the original has too.
	for range 2 {
		_, err = copyTo(t, dir, onDisk(disk))
		testutil.WantError(t, err, "an attempt 4 of its own")
		_, err = train(t, dir, cairn.Options{}, 8)
		testutil.Must(t, err)
	}
	_, err = copyTo(t, trained(t, cairn.Options{}, 2), onDisk(disk))
	testutil.WantError(t, err, "holds another run")
}

func TestACopyIsNotCopiedOverItsOriginal(t *testing.T) {
	dir, backup := trained(t, cairn.Options{}, 6), t.TempDir()
	original, err := storage.Dir(dir)
	testutil.Must(t, err)
	folder, err := storage.Dir(backup)
	testutil.Must(t, err)
	mustCopy(t, dir, folder)
	// It is now as if it had been made while the job was at step 5.
	testutil.Must(t, catalog.Remove(t.Context(), folder, catalog.ID{Step: 6, Attempt: 1}))

	for _, want := range []string{"a job has run in", "has step 6, which"} {
		before := testutil.Tree(t, filepath.Join(dir, "output"))
		_, err = copyTo(t, backup, original)
		testutil.WantError(t, err, want, "check the order")
		testutil.Equal(t, testutil.Tree(t, filepath.Join(dir, "output")), before)
		testutil.Must(t, os.RemoveAll(filepath.Join(dir, "journal"))) // A bucket has none.
	}
}

func TestALaterCopyGoesOnFromACheckpointThatIsPruned(t *testing.T) {
	opts, disk := cairn.Options{Keep: 1}, simdisk.New()
	dir := trained(t, opts, 2)
	mustCopy(t, dir, onDisk(disk))
	_, err := train(t, dir, opts, 6)
	testutil.Must(t, err)
	mustCopy(t, dir, onDisk(disk))
	wantToGoOn(t, disk, 6)
}

// A meddler is a store that has a say in each write.
type meddler struct {
	storage.Backend
	wrap func(name string, w io.Writer) io.Writer
}

func (m meddler) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return m.Backend.Put(ctx, name, func(w io.Writer) error { return write(m.wrap(name, w)) })
}

func TestAJobThatPrunesFasterThanTheCopyIsHeldBackByAPin(t *testing.T) {
	opts, step, disk := cairn.Options{Keep: 1}, int64(2), simdisk.New()
	dir := trained(t, opts, step)
	result := mustCopy(t, dir, meddler{onDisk(disk), func(name string, w io.Writer) io.Writer {
		// This is the first of a checkpoint's files, so the last is not open yet.
		if strings.HasSuffix(name, "cairn.data.r0.bin") || strings.HasSuffix(name, "attempts/000001.json") && step == 2 {
			step += 2
			_, err := train(t, dir, opts, step)
			testutil.Must(t, err)
		}
		return w
	}})
	testutil.Equal(t, *result.Step, 4)
	wantToGoOn(t, disk, 4)
	folder, err := storage.Dir(dir)
	testutil.Must(t, err)
	for _, b := range []storage.Backend{folder, onDisk(disk)} {
		pins, err := catalog.Pins(t.Context(), b)
		testutil.Must(t, err)
		testutil.Equal(t, len(pins), 0)
	}
}

func TestAnInterruptedCopyTakesItsPinAway(t *testing.T) {
	opts, pruned := cairn.Options{Keep: 1}, false
	dir := trained(t, opts, 2)
	run, err := inspect.OpenRun(t.Context(), dir)
	testutil.Must(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = copyrun.Copy(ctx, run, meddler{onDisk(simdisk.New()), func(name string, w io.Writer) io.Writer {
		switch {
		case !strings.HasPrefix(name, "attempts/0"):
		case pruned:
			interrupt()
		default:
			pruned = true
			_, err := train(t, dir, opts, 4)
			testutil.Must(t, err)
		}
		return w
	}}, nil)
	testutil.WantIs(t, err, context.Canceled)
	pins, err := catalog.Pins(t.Context(), run.Store())
	testutil.Must(t, err)
	testutil.Equal(t, len(pins), 0)
}

type garbler struct{ io.Writer }

func (g garbler) Write(p []byte) (int, error) {
	return g.Writer.Write(testutil.FlipBit(append([]byte{}, p...)))
}

func TestWhatTheDestinationGarblesIsNoticed(t *testing.T) {
	dir := trained(t, cairn.Options{}, 2)
	for _, suffix := range []string{".safetensors", "manifest.json", "steps.rank-0.txt", ".end.json"} {
		disk := simdisk.New()
		_, err := copyTo(t, dir, meddler{onDisk(disk), func(name string, w io.Writer) io.Writer {
			if strings.HasSuffix(name, suffix) {
				return garbler{w}
			}
			return w
		}})
		testutil.WantError(t, err, suffix, "what was written")
		_, err = train(t, dest, cairn.Options{FS: disk.Clone()}, 3)
		testutil.WantError(t, err, "is an unfinished copy")
		mustCopy(t, dir, onDisk(disk))
		wantToGoOn(t, disk, 2)
	}
}

func TestDamageIsLeftBehind(t *testing.T) {
	dir, disk := trained(t, cairn.Options{}, 4), simdisk.New()
	flip := func(name string) { testutil.Edit(t, afero.NewOsFs(), filepath.Join(dir, name), testutil.FlipBit) }
	flip("checkpoints/step-000000004.a1/model.r0-0.safetensors")
	result := mustCopy(t, dir, onDisk(disk))
	testutil.WantText(t, strings.Join(result.Damaged, "\n"), "step-000000004.a1/model")
	wantToGoOn(t, disk, 2)

	testutil.Must(t, os.WriteFile(filepath.Join(dir, "output/steps.rank-0.txt"), []byte("7\n8\n"), 0o666))
	testutil.WantText(t, strings.Join(mustCopy(t, dir, onDisk(simdisk.New())).Damaged, "\n"), "steps.rank-0.txt", "fails its checksum")

	flip("checkpoints/step-000000002.a1/manifest.json")
	_, err := copyTo(t, dir, onDisk(simdisk.New()))
	testutil.WantError(t, err, "no checkpoint of", "is good")
}
