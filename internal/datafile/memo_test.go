package datafile

import (
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestAMemoKeepsWhatFitsAndWarnsOfWaste(t *testing.T) {
	log := new(testutil.Buffer)
	g, err := NewGroup(Options{MemoryBytes: 2 << 20, Logger: log.Warnings()})
	testutil.Must(t, err)
	defer g.Close()
	loads := func(blocks, samples int) (n int) {
		m := NewMemo[int, int](g)
		for i := range 100 {
			got, err := m.Get(t.Context(), i%blocks, samples, func() (int, int64, error) {
				n++
				return i % blocks, 1 << 20, nil
			})
			testutil.Must(t, err)
			testutil.Equal(t, got, i%blocks)
		}
		return n
	}
	testutil.Equal(t, []int{loads(2, 1), loads(3, 1000)}, []int{2, 100})
	testutil.Equal(t, log.String(), "")
	loads(3, 1)
	testutil.Equal(t, strings.Count(log.String(), "use ShuffleBlocks"), 1)
}
