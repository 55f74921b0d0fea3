package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// ReadOnly has the methods of a storage.Backend that write, which all fail. Its value is the back end's name.
type ReadOnly string

func (r ReadOnly) String() string { return string(r) }

func (r ReadOnly) refuse() error {
	return fmt.Errorf("%s can only be read: write to a folder or a bucket: %w", string(r), errors.ErrUnsupported)
}

// Put fails.
func (r ReadOnly) Put(context.Context, string, func(io.Writer) error) error { return r.refuse() }

// Create fails.
func (r ReadOnly) Create(context.Context, string, func(io.Writer) error) error { return r.refuse() }

// Delete fails.
func (r ReadOnly) Delete(context.Context, string) error { return r.refuse() }

// DeleteAll fails.
func (r ReadOnly) DeleteAll(context.Context, string) error { return r.refuse() }
