package device

import "context"

// mark returns a new event that happens when the work queued on s is done.
func (d *Device) mark(s Stream) (Event, error) {
	e, err := d.driver.NewEvent()
	if err != nil {
		return 0, err
	}
	if err := d.driver.Record(s, e); err != nil {
		d.destroy(e)
		return 0, err
	}
	return e, nil
}

func (d *Device) destroy(e Event) { d.fail(d.driver.DestroyEvent(e)) }

// drain waits for the work queued on s.
func (d *Device) drain(ctx context.Context, s Stream) error {
	e, err := d.mark(s)
	if err != nil {
		return err
	}
	if err := d.wait(ctx, e, func() { d.destroy(e) }); err != nil {
		return err
	}
	d.destroy(e)
	return nil
}

// wait returns nil once e has happened. A driver's wait cannot be interrupted,
// and may outlast ctx. So after an error the event is no longer the caller's:
// abandon is called for it, when nothing uses it any more.
func (d *Device) wait(ctx context.Context, e Event, abandon func()) error {
	happened, err := d.driver.Happened(e)
	if err == nil && !happened {
		result := make(chan error)
		d.background(func() {
			select {
			case result <- d.driver.Wait(e):
			case <-ctx.Done():
				abandon()
			}
		})
		select {
		case err = <-result:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err != nil {
		abandon()
	}
	return err
}

// background runs f on a goroutine that Close waits for. The caller holds a reference.
func (d *Device) background(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refs++
	d.goroutines++
	go func() {
		f()
		d.unref()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.goroutines--
		d.idle.Broadcast()
	}()
}

// awaitBackground waits for the goroutines of background, if the device is closed.
func (d *Device) awaitBackground() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.closed && d.goroutines > 0 {
		d.idle.Wait()
	}
}
