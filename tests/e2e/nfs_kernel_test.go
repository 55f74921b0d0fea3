//go:build nfs

// These tests run inside the guest of testdata/rigs/nfs.sh, whose nfs-init.sh lists the mounts.

package e2e_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/storagetest"
)

// forVersions gives a test a function that returns one new folder, as each machine has it mounted.
func forVersions(t *testing.T, test func(t *testing.T, on func(machine string) string)) {
	for _, version := range []string{"v3", "v4"} {
		name := rand.Text()
		t.Run(version, func(t *testing.T) {
			test(t, func(machine string) string { return filepath.Join("/", version, machine, name) })
		})
	}
}

func storeAt(t *testing.T, dir string) storage.Backend {
	b, err := storage.Dir(dir)
	testutil.Must(t, err)
	return b
}

var timedPhases = [...]string{"start-up", "save", "preemption"}

// timePhases runs an attempt with a rank in each of the folders, which are one on the server.
func timePhases(t *testing.T, dirs ...string) (took [len(timedPhases)]time.Duration) {
	const saves = 5
	var ranks sync.WaitGroup
	errs, began := make([]error, len(dirs)), time.Now()
	for rank, dir := range dirs {
		j := newJob(nil, cairn.Options{Rank: rank, World: len(dirs), SaveEvery: cairn.Never, Keep: 1, Signals: []os.Signal{}})
		j.dir, j.perRank = dir, true
		if rank == 1 {
			j.opts.Signals = []os.Signal{syscall.SIGUSR2}
		}
		steps := 0
		j.hook = func(run *cairn.Run, _ loader.Batch[[]int64]) error {
			switch steps++; {
			case steps > saves+1:
				time.Sleep(50 * time.Millisecond)
			case rank != 1:
			case steps == 1:
				took[0], began = time.Since(began), time.Now()
			case steps == saves+1:
				took[1], began = time.Since(began)/saves, time.Now()
				return syscall.Kill(os.Getpid(), syscall.SIGUSR2)
			}
			if steps <= saves {
				run.Save()
			}
			return nil
		}
		ranks.Go(func() { errs[rank] = j.launch(t.Context()).err })
	}
	ranks.Wait()
	took[2] = time.Since(began)
	for _, err := range errs {
		testutil.WantIs(t, err, cairn.ErrPreempted)
	}
	return took
}

func TestKernelNFSNeedsNoMountOptions(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) {
		const rounds = 9
		var times [2][len(timedPhases)][]time.Duration
		for round := range rounds {
			for kind, machines := range [][]string{{"a", "b"}, {"c", "d"}} {
				run := fmt.Sprint("run", kind)
				// The ranks swap machines at each resume.
				for phase, took := range timePhases(t, filepath.Join(on(machines[round%2]), run), filepath.Join(on(machines[1-round%2]), run)) {
					times[kind][phase] = append(times[kind][phase], took)
				}
			}
		}
		for phase, name := range timedPhases {
			median := func(kind int) float64 { return slices.Sorted(slices.Values(times[kind][phase]))[rounds/2].Seconds() }
			t.Logf("%s: %.2f s with default options, %.2f s with lookupcache=positive: %.2f times", name, median(0), median(1), median(0)/median(1))
			if median(0) > 1.5*median(1) {
				t.Errorf("%s takes more than 1.5 times as long", name)
			}
		}
	})
}

func TestKernelNFSFencesASupersededStore(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) { fence(t, storeAt(t, on("a")), storeAt(t, on("b"))) })
}

func TestKernelNFSConforms(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) {
		testutil.Must(t, storagetest.TestBackend(t.Context(), func() (storage.Backend, error) {
			return storage.Dir(filepath.Join(on("a"), rand.Text()))
		}))
	})
}

func putNumber(ctx context.Context, b storage.Backend, name string, n int) error {
	return b.Put(ctx, name, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, n)
		return err
	})
}

// readNumber returns 0 if the file is absent.
func readNumber(t *testing.T, b storage.Backend, name string) (n int) {
	f, err := b.Open(t.Context(), name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0
	}
	testutil.Must(t, err)
	defer f.Close()
	_, err = fmt.Fscanln(io.NewSectionReader(f, 0, f.Size()), &n)
	testutil.Must(t, err)
	return n
}

func TestKernelNFSShowsAMessageThatIsRewrittenWhileItIsPolled(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) {
		writer, reader := storeAt(t, on("a")), storeAt(t, on("b"))
		for n := 1; n <= 100; n++ {
			done := make(chan error, 1)
			go func() {
				var err error
				if n%10 == 0 {
					err = writer.DeleteAll(t.Context(), "x")
				}
				done <- errors.Join(err, putNumber(t.Context(), writer, "x/y/heartbeat", n))
			}()
			for len(done) == 0 {
				readNumber(t, reader, "x/y/heartbeat")
				_, err := reader.List(t.Context(), "x/y")
				testutil.Must(t, err)
			}
			testutil.Must(t, <-done)
			testutil.Equal(t, readNumber(t, reader, "x/y/heartbeat"), n)
		}
	})
}

func TestKernelNFSShowsChangesWithinOneTickOfTheServer(t *testing.T) {
	writer, reader := storeAt(t, "/coarse/a/store"), storeAt(t, "/coarse/b/store")
	for n := 1; n <= 3; n++ {
		name := fmt.Sprint("message", n)
		testutil.Must(t, writer.Put(t.Context(), name, func(w io.Writer) error {
			testutil.Equal(t, readNumber(t, reader, name), 0) // The temporary file has just changed the folder.
			_, err := fmt.Fprintln(w, n)
			return err
		}))
		testutil.Equal(t, readNumber(t, reader, name), n)
	}
}

func TestKernelNFSDeletesAFolderWhoseFileIsOpen(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) {
		b := storeAt(t, on("a"))
		testutil.Must(t, putNumber(t.Context(), b, "x/file", 1))
		f, err := os.Open(filepath.Join(on("a"), "x", "file"))
		testutil.Must(t, err)
		defer f.Close()
		testutil.Must(t, b.DeleteAll(t.Context(), "x"))
		testutil.Equal(t, readNumber(t, storeAt(t, on("b")), "x/file"), 0)
	})
}

// Whoever changed a file that is delegated to a dead machine would wait for its lease.
func TestKernelNFSDelegatesNoFileThatIsRead(t *testing.T) {
	const onServer, onClient = "/export/delegations", "/v4/b/delegations"
	writer, reader := storeAt(t, onServer), storeAt(t, onClient)
	for _, name := range []string{"plain", "message", "lock"} {
		testutil.Must(t, putNumber(t.Context(), writer, name, 1))
	}
	testutil.Equal(t, readNumber(t, reader, "message"), 1)
	_, _, err := rundir.Probe(onClient, "lock")
	testutil.Must(t, err)
	_, err = os.ReadFile(filepath.Join(onClient, "plain"))
	testutil.Must(t, err)

	leases, err := os.ReadFile("/proc/locks")
	testutil.Must(t, err)
	for name, want := range map[string]bool{"plain": true, "message": false, "lock": false} {
		var file syscall.Stat_t
		testutil.Must(t, syscall.Stat(filepath.Join(onServer, name), &file))
		if got := regexp.MustCompile(fmt.Sprintf(`DELEG .*:%d `, file.Ino)).Match(leases); got != want {
			t.Errorf("%s (inode %d) is delegated: %v, want %v\n%s", name, file.Ino, got, want, leases)
		}
	}
}

func TestKernelNFSTakesOverFromAMachineThatIsCutOff(t *testing.T) {
	forVersions(t, func(t *testing.T, on func(string) string) {
		network := func(state string) { testutil.Must(t, exec.Command("ip", "link", "set", "to-b", state).Run()) }
		defer network("up")
		old, stderr := testutil.Child(t, "dawdle", on("b")), new(testutil.Buffer)
		old.Path, old.Args, old.Stderr = "/bin/on-b", append([]string{"on-b"}, old.Args...), stderr
		stdout, err := old.StdoutPipe()
		testutil.Must(t, err)
		testutil.Must(t, old.Start())
		for lines := bufio.NewScanner(stdout); lines.Text() != "10"; {
			testutil.Equal(t, lines.Scan(), true)
		}

		successor := rowJob(on("a"), "FromCursor").writing()
		began := time.Now()
		successor.wantRefusal(t, "is in use by", " on b)", "stop that job")
		t.Logf("a second job is refused after %.1f s", time.Since(began).Seconds())

		// as its supervisor would
		_, held, err := rundir.Probe(on("b"), rundir.JobLock(0))
		testutil.Must(t, err)
		testutil.Equal(t, held, true)
		network("down")
		var resumed time.Duration
		began = time.Now()
		successor = rowJob(on("a"), "FromCursor")
		successor.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) error {
			if resumed == 0 {
				resumed = time.Since(began)
			}
			if b.Step == 90 {
				network("up")
				testutil.WantError(t, old.Wait(), "exit status 1")
			}
			return nil
		}
		testutil.Must(t, successor.writing().launch(t.Context()).err)
		t.Logf("the successor's first step comes after %.1f s", resumed.Seconds())
		testutil.WantText(t, stderr.String(), "has been taken over by", " on server)")
		testutil.Equal(t, rowsIn(t, afero.NewOsFs(), on("a")), upTo(400))
		wantVerified(t, on("c"))
	})
}
