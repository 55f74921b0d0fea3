package nfs

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// version3 holds the answers of isVersion3, by device number.
var version3 sync.Map

// isVersion3 reports whether a file is on NFSv3. statfs does not tell the versions apart.
func isVersion3(file *unix.Stat_t) bool {
	if known, ok := version3.Load(file.Dev); ok {
		return known.(bool)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	is := mountType(string(mounts), fmt.Sprintf("%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev))) == "nfs"
	if err == nil {
		version3.Store(file.Dev, is)
	}
	return is
}

// mountType returns the type of a device's file system. proc(5) describes mountinfo.
func mountType(mountinfo, device string) string {
	for line := range strings.Lines(mountinfo) {
		mount, filesystem, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(mount); len(fields) > 2 && fields[2] == device {
			kind, _, _ := strings.Cut(filesystem, " ")
			return kind
		}
	}
	return ""
}
