//go:build !linux

package rundir

import "os"

// advertise has nothing to do, since here F_GETLK sees an flock.
func advertise(*os.File, int16) {}
