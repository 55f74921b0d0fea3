package nfs

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const direct = unix.O_DIRECT

// types holds the answers of fileSystem, by device number.
var types sync.Map

// fileSystem returns the type of a folder's mount, or "" if it cannot be told. statfs does not
// tell the versions of NFS apart.
func fileSystem(dir string) string {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return ""
	}
	if known, ok := types.Load(stat.Dev); ok {
		return known.(string)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	kind := mountType(string(mounts), fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err == nil {
		types.Store(stat.Dev, kind)
	}
	return kind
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
