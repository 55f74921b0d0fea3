package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/metrics/history"
)

// followPause is how long --follow waits before it looks again.
const followPause = time.Second

// followAll writes a file anew each time that steps are withdrawn.
func (j *metricsJob) followAll(ctx context.Context) error {
	for {
		values, err := history.Open(ctx, j.run.Store(), j.query)
		if err != nil {
			return err
		}
		if j.out == "" {
			return j.keepCopying(ctx, values, j.encoder(j.stdout))
		}
		if err := j.followInto(ctx, values); !errors.Is(err, errWithdrawn) {
			return err
		}
	}
}

// followInto replaces --out with all that there is, and then appends to it.
func (j *metricsJob) followInto(ctx context.Context, values *history.Reader) error {
	var to *encoder
	path, err := j.replaceOut(func(w io.Writer) error {
		to = j.encoder(w)
		return j.untilReadable(ctx, func() error { return j.copyValues(ctx, values, to) })
	})
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	to.Reset(f)
	return errors.Join(j.keepCopying(ctx, values, to), f.Close())
}

func (j *metricsJob) keepCopying(ctx context.Context, values *history.Reader, to *encoder) error {
	for !values.Finished() {
		if err := j.untilReadable(ctx, func() error { return j.copyValues(ctx, values, to) }); err != nil || values.Finished() {
			return err
		}
		time.Sleep(followPause)
	}
	return nil
}

// untilReadable waits out the faults of the run's store, as its job does.
func (j *metricsJob) untilReadable(ctx context.Context, read func() error) error {
	for warned := false; ; warned = true {
		err := read()
		if _, passing := errors.AsType[unreadable](err); !passing || errors.Is(err, catalog.ErrDamaged) || ctx.Err() != nil {
			return err
		}
		if !warned {
			fmt.Fprintln(j.log, "cairn: trying again until the run can be read:", printable(err.Error()))
		}
		time.Sleep(followPause)
	}
}
