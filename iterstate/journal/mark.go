package journal

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/afero"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/iterstate"
)

// A Mark names the last batch consumed. It is zero before the first.
type Mark struct {
	Attempt  int       `json:"attempt"`
	Step     int64     `json:"step"`
	Position int64     `json:"position"`
	Time     time.Time `json:"time,omitzero"` // at which the step ended
	// Beat is the time of the job's last heartbeat since Time, if there was any.
	Beat time.Time `json:"heartbeat,omitzero"`
	// Busy is set if the last heartbeat announced a long silence, as during a save.
	Busy bool `json:"busy,omitempty"`
	// Output and OutputSum are as given in [ConsumeOptions].
	Output    int64  `json:"output_bytes,omitempty"`
	OutputSum uint64 `json:"-"`
}

// StepID returns the step that consumed the batch.
func (m Mark) StepID() iterstate.StepID { return iterstate.StepID{Step: m.Step, Attempt: m.Attempt} }

func (m Mark) key() key { return key{m.Attempt, m.Position} }

// The cursor file has four slots, each a disk sector: the magic, a version
// byte, the sequence number and the mark as varints, zeros, and the XXH3-64 of
// all that.
//
// The first two slots take turns to hold the mark of each step, so that a torn write
// spares the previous mark. Those marks may reach the disk before the records that
// they name, so the last two slots take turns to hold a mark whose record was synced.
const (
	cursorName    = "cursor"
	cursorMagic   = "CICU"
	cursorVersion = 1
	slotSize      = 512
	slotCount     = 4
	firstSynced   = 2
)

type slot struct {
	Mark
	seq   int64
	index int
}

func (s slot) encode(buf *[slotSize]byte) []byte {
	clear(buf[:])
	b := append(append(buf[:0], cursorMagic...), cursorVersion)
	for _, n := range [...]int64{s.seq, int64(s.Attempt), s.Step, s.Position, toNanos(s.Time), toNanos(s.Beat), s.Output} {
		b = wire.AppendInt(b, n)
	}
	body := wire.AppendWord(wire.AppendBool(b, s.Busy), s.OutputSum)[:slotSize-8]
	return wire.AppendWord(body, xxh3.Hash(body))
}

func toNanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func fromNanos(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos).UTC()
}

// decodeSlots returns the intact slots, the newest first.
func decodeSlots(file []byte) (slots []slot, err error) {
	for i := range min(slotCount, len(file)/slotSize) {
		b := file[i*slotSize:][:slotSize]
		body := b[:slotSize-8]
		if !bytes.HasPrefix(b, []byte(cursorMagic)) || xxh3.Hash(body) != binary.LittleEndian.Uint64(b[len(body):]) {
			continue
		}
		if v := b[len(cursorMagic)]; v != cursorVersion {
			return nil, fmt.Errorf("format version %d is not %d, which this cairn reads: upgrade cairn", v, cursorVersion)
		}
		r := wire.NewReader(body[len(cursorMagic)+1:])
		s := slot{index: i, seq: r.Int(), Mark: Mark{Attempt: int(r.Int()), Step: r.Int(), Position: r.Int()}}
		s.Time, s.Beat, s.Output, s.Busy = fromNanos(r.Int()), fromNanos(r.Int()), r.Int(), r.Bool()
		s.OutputSum = r.Word()
		slots = append(slots, s)
	}
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(b.seq, a.seq) })
	return slots, nil
}

// readSlots reads the cursor file, again if a slot is torn: a live job may have
// been writing it.
func readSlots(fsys afero.Fs, dir string) (slots []slot, err error) {
	for range 5 {
		file, err := readFile(fsys, cursorPath(dir))
		if err != nil {
			return nil, err
		}
		if slots, err = decodeSlots(file); err != nil || len(slots) == slotCount {
			return slots, err
		}
	}
	return slots, nil
}

func readFile(fsys afero.Fs, path string) ([]byte, error) {
	return nfs.Read(fsys, path, func() ([]byte, error) { return afero.ReadFile(fsys, path) })
}

var errNoSlot = errors.New("the cursor fails its checksums")

// ReadCursor returns the last mark of the journal in dir, which may be open in
// another process. It takes no lock and does not open the database.
func ReadCursor(dir string) (Mark, error) {
	slots, err := readNewest(dir, func(path string) ([]slot, error) { return readSlots(afero.NewOsFs(), path) })
	if err == nil && len(slots) == 0 {
		err = damage(nil, errNoSlot)
	}
	if err != nil {
		return Mark{}, wrap(dir, err)
	}
	return slots[0].Mark, nil
}
