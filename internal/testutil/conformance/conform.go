// Package conformance runs the checks of a conformance kit, and makes errors of their
// failures.
package conformance

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/cairn/cairn/internal/guard"
)

// A Check is one in progress. It keeps its first failure, since those that follow
// are mostly its consequences.
type Check struct {
	once    sync.Once
	failure error
}

// Run returns the first failure of body, or its panic, under a name.
func Run(name string, body func(*Check)) error {
	var c Check
	var wg sync.WaitGroup
	wg.Go(func() {
		c.Must(guard.Call(func() error {
			body(&c)
			return nil
		}))
	})
	if wg.Wait(); c.failure != nil {
		return fmt.Errorf("%s: %w", name, c.failure)
	}
	return nil
}

// Errorf notes a failure. It may be called from any goroutine.
func (c *Check) Errorf(format string, args ...any) {
	c.once.Do(func() { c.failure = fmt.Errorf(format, args...) })
}

// Fatalf is Errorf, and ends the check. It belongs to the goroutine of the body,
// whose deferred calls still run.
func (c *Check) Fatalf(format string, args ...any) {
	c.Errorf(format, args...)
	runtime.Goexit()
}

// Must is Fatalf if err is not nil.
func (c *Check) Must(err error) {
	if err != nil {
		c.Fatalf("%w", err)
	}
}
