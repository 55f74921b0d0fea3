package simd

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestWidenAtEveryLengthAndAlignment(t *testing.T) {
	raw := make([]byte, 256)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw)
	for _, convert := range []func([]int32, []byte){Widen, widen} {
		for n := range 100 {
			for start := range 17 {
				got := slices.Repeat([]int32{-1}, 128)
				want := slices.Clone(got)
				for i := range n {
					want[start+i] = int32(binary.LittleEndian.Uint16(raw[start+2*i:]))
				}
				convert(got[start:start+n], raw[start:])
				testutil.Equal(t, slices.Equal(got, want), true)
			}
		}
	}
}
