package checkpoint_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

const root = "/ckpt"

// A model has an item of each kind, all of which follow from a step.
type model struct {
	W, M   []int64
	Counts map[string]int64
	Buffer string

	pcg *rand.PCG
}

func modelAt(step int64) *model {
	return &model{
		W:      []int64{step, step + 1, step + 2, step + 3},
		M:      []int64{-step, -step},
		Counts: map[string]int64{fmt.Sprint("key", step): step},
		Buffer: fmt.Sprint("buffer ", step),
		pcg:    rand.NewPCG(uint64(step), 1),
	}
}

func (m *model) state() checkpoint.State {
	return checkpoint.State{
		"model":  checkpoint.Tensors{"w": checkpoint.TensorOf(m.W, 2, 2)},
		"moment": checkpoint.Tensors{"m": checkpoint.TensorOf(m.M)},
		"counts": checkpoint.JSON(&m.Counts),
		"rng":    checkpoint.Binary(m.pcg),
		"buffer": checkpoint.Funcs(
			func(w io.Writer) error { _, err := io.WriteString(w, m.Buffer); return err },
			func(r io.Reader) error { data, err := io.ReadAll(r); m.Buffer = string(data); return err }),
	}
}

func (m *model) String() string { return fmt.Sprint(m.W, m.M, m.Counts, *m.pcg, m.Buffer) }

// A fixture is a store on a simulated disk.
type fixture struct {
	*checkpoint.Store
	t    *testing.T
	disk *simdisk.Disk
	log  *testutil.Buffer
}

func open(t *testing.T, disk *simdisk.Disk, keep int) fixture {
	t.Helper()
	f, err := tryOpen(t, disk, keep)
	testutil.Must(t, err)
	return f
}

func tryOpen(t *testing.T, disk *simdisk.Disk, keep int) (fixture, error) {
	log := new(testutil.Buffer)
	store, err := checkpoint.Open(t.Context(), storage.FromAfero(disk, root), checkpoint.Options{Keep: keep, Logger: log.Warnings()})
	return fixture{store, t, disk, log}, err
}

// saved returns a disk that holds checkpoints of the steps, from attempt 1.
func saved(t *testing.T, steps ...int64) *simdisk.Disk {
	t.Helper()
	f := open(t, simdisk.New(), checkpoint.KeepAll)
	f.mustSave(steps...)
	return f.disk
}

func (f fixture) save(step int64) error { return f.Save(f.t.Context(), step, modelAt(step).state()) }

func (f fixture) mustSave(steps ...int64) {
	f.t.Helper()
	for _, step := range steps {
		testutil.Must(f.t, f.save(step))
	}
}

// load fails the test if a load reports success but leaves a mix of steps.
func (f fixture) load() (checkpoint.Info, error) {
	f.t.Helper()
	m := modelAt(-1)
	info, err := f.Load(f.t.Context(), m.state())
	if err == nil {
		testutil.Equal(f.t, m.String(), modelAt(info.Step).String())
	}
	return info, err
}

func (f fixture) wantLoad(step int64) checkpoint.Info {
	f.t.Helper()
	info, err := f.load()
	testutil.Must(f.t, err)
	testutil.Equal(f.t, info.Step, step)
	return info
}

func (f fixture) wantFolders(want ...string) {
	f.t.Helper()
	entries, err := storage.FromAfero(f.disk, root).List(f.t.Context(), catalog.CheckpointsDir)
	testutil.Must(f.t, err)
	var got []string
	for _, e := range entries {
		id, _ := catalog.ParseID(e.Name)
		got = append(got, fmt.Sprintf("%d.a%d", id.Step, id.Attempt))
	}
	testutil.Equal(f.t, got, want)
}

// file is the path of a file that attempt 1 saved.
func file(step int64, name string) string {
	return root + "/" + catalog.ID{Step: step, Attempt: 1}.Path(name)
}

const weights = "model.r0-0.safetensors"
