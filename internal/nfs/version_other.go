//go:build !linux

package nfs

import "golang.org/x/sys/unix"

// isVersion3 knows only Linux's client.
func isVersion3(*unix.Stat_t) bool { return false }
