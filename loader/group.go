package loader

import "time"

// patience is how long a loaded batch may be kept waiting for others of its group,
// beyond the one in progress. On slow storage, a trainer would otherwise look hung.
const patience = 2 * time.Millisecond

// A group is some consecutive jobs that are passed on together. Its other fields may
// be read once loaded is closed.
type group[D any] struct {
	loaded chan struct{}
	jobs   []*job[D]
	// After the jobs comes an error, or the rest of a group that was slow, or nothing.
	err  error
	rest *group[D]
}

// newGroup returns a group with the error that stands if fill never returns.
func newGroup[D any]() *group[D] { return &group[D]{loaded: make(chan struct{}), err: errGoexit} }

// fill adds each job for which load succeeds, up to the first for which it fails.
// If none does, the group ends with the error after.
func (g *group[D]) fill(jobs []*job[D], after error, load func(*job[D]) error) {
	defer func() { close(g.loaded) }()
	start := time.Now()
	for _, j := range jobs {
		if len(g.jobs) > 0 && time.Since(start) > patience {
			rest := newGroup[D]()
			g.err, g.rest = nil, rest
			close(g.loaded)
			g, start = rest, time.Now()
		}
		if err := load(j); err != nil {
			g.err = err
			return
		}
		g.jobs = append(g.jobs, j)
	}
	g.err = after
}

// pop is the take of a [fetcher], for a group that has a job or an error left.
func (g *group[D]) pop() (_ *job[D], alive bool, err error) {
	if len(g.jobs) == 0 {
		return nil, false, g.err
	}
	j := g.jobs[0]
	g.jobs[0] = nil // Its batch is now the receiver's to let go of.
	g.jobs = g.jobs[1:]
	return j, true, nil
}
