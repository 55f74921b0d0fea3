//go:build !linux

package storage

import "errors"

func renameIfAbsent(_, _ string) error { return errors.ErrUnsupported }
