//go:build !linux

package storage

import "errors"

func onFUSE(string) bool { return false }

func renameIfAbsent(_, _ string) error { return errors.ErrUnsupported }
