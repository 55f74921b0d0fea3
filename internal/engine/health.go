package engine

import (
	"errors"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks/health"
)

// report returns the rank's state, for its supervisor and for cairn status.
func (e *env) report() health.Report {
	r := e.health.Report()
	r.StoreFailing = e.folder.backend.Fault().Err != nil
	return r
}

// isRefusal reports whether an error of opening or resuming a run is one that no restart
// can mend. In doubt it says no, which costs only a few restarts.
func isRefusal(err error) bool {
	return errors.Is(err, guard.ErrRefused) || errors.Is(err, checkpoint.ErrDamaged)
}

// noteRefusal tells the supervisor if the error of a resume is a refusal.
func (e *env) noteRefusal(err error) {
	if isRefusal(err) {
		e.health.Update(func(r *health.Report) { r.Refusal = err.Error() })
	}
}

// FailOpen returns the error of opening the run at dir as the user is to see it. If it is a
// refusal, the supervisor is told.
func FailOpen(dir string, rank int, err error) error {
	if isRefusal(err) {
		health.Send(dir, func() health.Report { return health.Report{Rank: rank, Closed: true, Refusal: err.Error()} })()
	}
	return fmt.Errorf("cairn: %w", err)
}
