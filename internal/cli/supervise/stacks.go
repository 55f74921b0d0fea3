package supervise

import (
	"io"
	"sync"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// maxStacks is how many bytes of a rank's stacks are kept.
const maxStacks = 8 << 20

// stacks collects what each rank prints once it has been asked for its stacks. It is safe for concurrent use.
type stacks struct {
	mu     sync.Mutex
	limit  int64
	byRank map[int][]byte // nil before begin
}

func (s *stacks) begin(limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit, s.byRank = limit, make(map[int][]byte)
}

func (s *stacks) add(rank int, text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byRank != nil {
		room := s.limit - int64(len(s.byRank[rank]))
		s.byRank[rank] = append(s.byRank[rank], text[:min(int64(len(text)), room)]...)
	}
}

// storeStacks is called once the relays have ended.
func (st *start) storeStacks() {
	for rank, text := range st.stacks.byRank {
		err := storage.WriteFile(st.path(rundir.StacksName(st.Place.Node, st.number, rank)), func(w io.Writer) error {
			_, err := w.Write(text)
			return err
		})
		if err != nil {
			st.logf("cannot keep the stacks of rank %d: %v", rank, err)
		}
	}
}
