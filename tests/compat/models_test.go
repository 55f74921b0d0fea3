package compat_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
)

// A model is tracked state that depends on every step so far. Its arithmetic is
// exact, so that it comes out the same on any processor.
type model interface {
	track(*cairn.Run)
	learn(step int64, samples []int64)
	fmt.Stringer
}

func fold(state, step int64, samples []int64) int64 {
	state = (31*state + step) % 1009
	for _, s := range samples {
		state = (31*state + s) % 1009
	}
	return state
}

// everyKind has each kind of item that a manifest names.
type everyKind struct {
	w      [6]float32
	frozen [32]int16
	half   [2]uint16
	flags  [2]bool
	sched  struct {
		Rate, Best float64
		Seen       map[string]int
	}
	rng   rand.PCG
	notes []byte
}

func (m *everyKind) track(run *cairn.Run) {
	run.Track("model", checkpoint.Tensors{
		"w":      checkpoint.TensorOf(m.w[:], 2, 3),
		"frozen": checkpoint.TensorOf(m.frozen[:]),
		"half":   checkpoint.TensorAs(checkpoint.BF16, m.half[:]),
		"flags":  checkpoint.TensorOf(m.flags[:]),
	})
	run.Track("schedule", checkpoint.JSON(&m.sched))
	run.Track("rng", checkpoint.PerRank(checkpoint.Binary(&m.rng)))
	run.Track("notes", checkpoint.Funcs(
		func(w io.Writer) error { _, err := w.Write(m.notes); return err },
		func(r io.Reader) (err error) { m.notes, err = io.ReadAll(r); return err },
	))
}

func (m *everyKind) learn(step int64, samples []int64) {
	if step == 1 {
		m.sched.Best, m.sched.Seen = math.Inf(1), make(map[string]int)
		for i := range m.frozen {
			m.frozen[i] = int16(i - 9)
		}
	}
	for i, w := range m.w {
		m.w[i] = float32(fold(int64(8*w)+int64(i), step, samples)) / 8
	}
	m.half[step%2], m.flags[step%2] = uint16(m.rng.Uint64()), samples[0]%2 == 0
	m.sched.Rate = 1 / float64(step)
	m.sched.Seen["samples"] += len(samples)
	m.notes = append(m.notes, 'a'+byte(samples[0]%26))
}

func (m *everyKind) String() string {
	return fmt.Sprintf("%v %v %v %v %v %v %s", m.w, m.frozen, m.half, m.flags, m.sched, m.rng, m.notes)
}

// small has one weight.
type small struct{ w [1]int64 }

func (m *small) track(run *cairn.Run) {
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(m.w[:])})
}
func (m *small) learn(step int64, samples []int64) { m.w[0] = fold(m.w[0], step, samples) }
func (m *small) String() string                    { return fmt.Sprint(m.w) }

// compressible has byte planes for each encoding: noisy, constant, skewed and repeating.
type compressible struct {
	noisy    [2048]float32
	periodic [1024]float32
	wide     [512]float64
	half     [2048]uint16
	counts   [1024]int32
	sparse   []float32 // fills more than one block
}

func (m *compressible) track(run *cairn.Run) {
	m.sparse = make([]float32, 1<<20+1000)
	run.Track("model", checkpoint.Tensors{
		"noisy":  checkpoint.TensorOf(m.noisy[:], 32, 64),
		"wide":   checkpoint.TensorOf(m.wide[:]),
		"half":   checkpoint.TensorAs(checkpoint.BF16, m.half[:]),
		"counts": checkpoint.TensorOf(m.counts[:]),
	})
	run.Track("moments", checkpoint.Tensors{"periodic": checkpoint.TensorOf(m.periodic[:])})
	run.Track("embedding", checkpoint.Tensors{"sparse": checkpoint.TensorOf(m.sparse)})
}

func (m *compressible) learn(step int64, samples []int64) {
	sum := m.sum()
	rng := rand.NewPCG(binary.LittleEndian.Uint64(sum[:]), uint64(fold(0, step, samples)))
	for i := range m.noisy {
		m.noisy[i] = float32(int32(rng.Uint64())>>8) / (1 << 26)
		m.half[i] = uint16(math.Float32bits(m.noisy[i]) >> 16)
	}
	for i := range m.periodic {
		m.periodic[i], m.wide[i/2], m.counts[i] = m.noisy[i%24], float64(m.noisy[i]), int32(step)+int32(i/16)
	}
	m.sparse[step], m.sparse[len(m.sparse)-int(step)] = m.noisy[0], m.noisy[1]
}

func (m *compressible) sum() [sha256.Size]byte {
	var data []byte
	for _, tensor := range []any{m.noisy[:], m.periodic[:], m.wide[:], m.half[:], m.counts[:], m.sparse} {
		data, _ = binary.Append(data, binary.LittleEndian, tensor)
	}
	return sha256.Sum256(data)
}

func (m *compressible) String() string { return fmt.Sprintf("%v… sha256:%x", m.noisy[:3], m.sum()) }

// sharded has a 6×6 matrix that is cut by rows and another that is cut by columns.
// The ranks exchange nothing, so only the step goes into it.
type sharded struct {
	rank, share   int
	rows, columns []float32
	bias          [2]float32
	leader        int
}

func (m *sharded) track(run *cairn.Run) {
	m.rank, m.share = run.Rank(), 6/run.World()
	m.rows, m.columns = make([]float32, 6*m.share), make([]float32, 6*m.share)
	run.Track("model", checkpoint.Tensors{
		"rows":    checkpoint.TensorOf(m.rows, m.share, 6).ShardOf([]int{6, 6}, []int{m.rank * m.share, 0}),
		"columns": checkpoint.TensorOf(m.columns, 6, m.share).ShardOf([]int{6, 6}, []int{0, m.rank * m.share}),
		"bias":    checkpoint.TensorOf(m.bias[:]),
	})
	run.Track("leader", checkpoint.FromRankZero(checkpoint.JSON(&m.leader)))
}

func (m *sharded) learn(step int64, samples []int64) {
	for i := range m.rows {
		inRows, inColumns := m.rank*len(m.rows)+i, i/m.share*6+m.rank*m.share+i%m.share
		m.rows[i] = float32(fold(int64(m.rows[i]), step, []int64{int64(inRows)}))
		m.columns[i] = float32(fold(int64(m.columns[i]), step, []int64{int64(inColumns)}))
	}
	m.bias[step%2] += float32(step)
	m.leader = int(samples[0])
}

func (m *sharded) String() string { return fmt.Sprint(m.rows, m.columns, m.bias, m.leader) }

// stateless tracks nothing, as under FromCursor.
type stateless struct{}

func (stateless) track(*cairn.Run)     {}
func (stateless) learn(int64, []int64) {}
func (stateless) String() string       { return "nothing" }
