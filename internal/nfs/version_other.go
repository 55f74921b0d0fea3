//go:build !linux

package nfs

const direct = 0

// fileSystem knows only Linux's mounts.
func fileSystem(string) string { return "" }
