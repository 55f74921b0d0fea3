//go:build !linux

package sidecar

import "os"

func namelessFile(label string) (*os.File, error) {
	file, err := os.CreateTemp("", label)
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

func provideHugePages([]byte) {}
