//go:build !linux

package subprocess

// marked finds nothing, since only Linux has /proc to look in.
func marked(string) []int { return nil }
