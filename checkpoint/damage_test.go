package checkpoint_test

import (
	"bytes"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
)

func TestDamageFallsBackLoudly(t *testing.T) {
	intact := saved(t, 10, 20)
	files := 0
	for name, size := range intact.Files() {
		if path.Dir(name) != path.Dir(file(20, "x")) {
			continue
		}
		files++
		changes := []func([]byte) []byte{
			func(b []byte) []byte { return b[:size-1] },
			func(b []byte) []byte { return append(b, 0) },
			func([]byte) []byte { return nil },
		}
		for i := 0; i < size; i += 1 + size/150 {
			changes = append(changes, func(b []byte) []byte { b[i] ^= 1 << (i % 8); return b })
		}
		for _, change := range changes {
			f := open(t, intact.Clone(), 0)
			testutil.Edit(t, f.disk, name, change)
			info := f.wantLoad(10)
			testutil.WantError(t, errors.Join(info.Skipped...), name, "damaged")
			testutil.WantText(t, f.log.String(), name)
		}
	}
	testutil.Equal(t, files, 6)
}

func TestAMissingFileIsDamage(t *testing.T) {
	f := open(t, saved(t, 10, 20), 0)
	testutil.Must(t, f.disk.Remove(file(20, "rng.r0.bin")))
	testutil.WantError(t, errors.Join(f.wantLoad(10).Skipped...), "rng.r0.bin", "missing")
}

func TestCallbacksNeverSeeADamagedCheckpoint(t *testing.T) {
	f := open(t, saved(t, 10), 0)
	testutil.Edit(t, f.disk, file(10, weights), testutil.FlipBit)
	m := modelAt(-1)
	_, err := f.Load(t.Context(), m.state())
	testutil.WantIs(t, err, checkpoint.ErrDamaged)
	testutil.Equal(t, m.Buffer, modelAt(-1).Buffer)
	testutil.Equal(t, m.Counts, modelAt(-1).Counts)
}

func TestLosingEveryCheckpointIsNeverAFreshStart(t *testing.T) {
	for name, lose := range map[string]func(*simdisk.Disk){
		"damaged": func(d *simdisk.Disk) {
			testutil.Edit(t, d, file(10, weights), testutil.FlipBit)
			testutil.Edit(t, d, file(20, catalog.ManifestName), testutil.FlipBit)
		},
		"deleted": func(d *simdisk.Disk) { testutil.Must(t, d.RemoveAll(root+"/checkpoints")) },
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, saved(t, 10, 20), 0)
			lose(f.disk)
			before := f.disk.Files()
			_, err := f.load()
			testutil.WantIs(t, err, checkpoint.ErrDamaged)
			testutil.Equal(t, errors.Is(err, checkpoint.ErrNotFound), false)
			testutil.Equal(t, f.disk.Files(), before)
		})
	}
}

func TestAFailedReadIsNoReasonToFallBack(t *testing.T) {
	for _, name := range []string{weights, catalog.ManifestName} {
		f := open(t, saved(t, 10, 20), 1)
		f.disk.Intercept(func(op simdisk.Op) error {
			if op.Name == "read" && op.Path == file(20, name) {
				return syscall.EIO
			}
			return nil
		})
		_, err := f.load()
		testutil.WantIs(t, err, syscall.EIO)
		testutil.WantIs(t, f.Prune(t.Context()), syscall.EIO)
		f.disk.Intercept(nil)
		f.wantFolders("10.a1", "20.a1")
		f.wantLoad(20)
	}
}

func TestAFutureFormatIsAnError(t *testing.T) {
	for _, name := range []string{file(20, catalog.ManifestName), root + "/" + catalog.AttemptPath(1)} {
		f := open(t, saved(t, 10, 20), 0)
		testutil.Edit(t, f.disk, name, func(b []byte) []byte {
			return bytes.Replace(b, []byte(`"format": 2`), []byte(`"format": 4`), 1)
		})
		_, err := f.load()
		testutil.WantError(t, err, name, "format version 4", "upgrade")
	}
}

func TestAnUnsoundManifestIsRefused(t *testing.T) {
	changeTensor := func(change func(*catalog.Tensor)) func(*catalog.Manifest) {
		return func(m *catalog.Manifest) {
			item := &m.Items[slices.IndexFunc(m.Items, func(it catalog.Item) bool { return it.Name == "model" })]
			tensor := item.Tensors.At(0)
			change(&tensor)
			item.Tensors = catalog.Table{}
			item.Tensors.Add(tensor)
		}
	}
	for want, change := range map[string]func(*catalog.Manifest){
		"leaves the folder":   func(m *catalog.Manifest) { m.Files[0].Name = "../x" },
		"do not cover":        func(m *catalog.Manifest) { m.Files[0].Size = 1 << 60 },
		"is not listed":       func(m *catalog.Manifest) { m.Files = m.Files[1:] },
		"appears twice":       func(m *catalog.Manifest) { m.Items = append(m.Items, m.Items[0]) },
		"does not lie within": changeTensor(func(t *catalog.Tensor) { t.Pieces[0].Start++ }),
		"its 0 pieces":        changeTensor(func(t *catalog.Tensor) { t.Pieces = nil }),
		"renamed or copied":   func(m *catalog.Manifest) { m.Step++ },
	} {
		f := open(t, saved(t, 10, 20), 0)
		testutil.Edit(t, f.disk, file(20, catalog.ManifestName), func(data []byte) []byte {
			m, err := checkedjson.Unmarshal[catalog.Manifest](data)
			testutil.Must(t, err)
			change(&m)
			data, err = checkedjson.Marshal(m)
			testutil.Must(t, err)
			return data
		})
		_, err := f.load()
		testutil.WantError(t, err, want)
	}
}

func TestPruningUnderAReaderIsNotDamage(t *testing.T) {
	for _, trigger := range []string{catalog.ManifestName, weights} {
		writer := open(t, simdisk.New(), 1)
		writer.mustSave(10)
		reader := open(t, writer.disk, 0)
		reader.disk.Intercept(func(op simdisk.Op) error {
			if op.Name == "open" && strings.HasSuffix(op.Path, trigger) {
				reader.disk.Intercept(nil)
				writer.mustSave(20)
			}
			return nil
		})
		reader.wantLoad(20)
		testutil.Equal(t, reader.log.String(), "")
	}
}
