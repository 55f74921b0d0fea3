package rundir

import (
	"os"

	"golang.org/x/sys/unix"
)

// advertise sets or clears a record lock beside the flock, for Probe: Linux has no
// way to ask about an flock but to take it. Like an flock, an OFD lock belongs to the
// open file. Where setting it fails, as it may on NFS, the flock is a record lock itself.
func advertise(file *os.File, kind int16) {
	_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
}
