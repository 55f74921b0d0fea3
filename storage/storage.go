// Package storage keeps files that are whole or absent, and that survive a
// power loss once their write has returned.
//
// [Dir] keeps them in a folder of the operating system and [FromAfero] on any
// afero file system. [WriteFile] gives the same guarantee to a single file of
// the caller's own.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/cairn/cairn/internal/durable"
)

// ErrFull is wrapped by the error of a write that ran out of space or quota.
// The write can be repeated once there is room.
var ErrFull = durable.ErrFull

// ErrUnavailable is wrapped by the error of a save or a load that failed for a fault
// of the store which may pass, such as a lost connection. Any error of a [Backend]
// counts as such unless it wraps [ErrFull], [errors.ErrUnsupported] or one of the
// errors of package io/fs, or has a method Permanent() bool that returns true.
var ErrUnavailable = errors.New("the store is unavailable")

// A Backend holds named files. Its methods are safe for concurrent use.
//
// A name is a slash-separated relative path, as in [io/fs], none of whose
// elements starts with a dot: such names are left to the back end's temporary
// files. Any other name fails with [fs.ErrInvalid]. Folders come into being
// with their first file.
//
// Package storagetest checks an implementation against this contract.
type Backend interface {
	// Put calls write once and stores what it wrote, replacing any file of
	// that name. Readers see the old content or the new, never a part of it.
	// When Put returns nil the file is durable. After an error the old
	// content is still there, unless only the last step failed, which leaves
	// the new content visible but perhaps not durable.
	Put(ctx context.Context, name string, write func(io.Writer) error) error

	// Create is like Put, but fails with [fs.ErrExist] if the name is taken.
	// Of several racing calls, one succeeds.
	Create(ctx context.Context, name string, write func(io.Writer) error) error

	// Open opens a file for reading, or fails with [fs.ErrNotExist].
	Open(ctx context.Context, name string) (File, error)

	// List returns the entries directly inside dir, sorted by name. The top
	// folder is ".". A folder that does not exist has no entries; one whose
	// files were all deleted may or may not be listed.
	List(ctx context.Context, dir string) ([]Entry, error)

	// Delete removes a file. When it returns nil the file's absence is
	// durable, also if it was already gone.
	Delete(ctx context.Context, name string) error

	// DeleteAll removes a folder and all that is in it, unfinished writes
	// included. It is neither atomic nor durable.
	DeleteAll(ctx context.Context, dir string) error

	// String names the location for messages.
	String() string
}

// A Cloner is a [Backend] that can give a file a second name without being sent
// its content, by a hard link or a copy within the store.
type Cloner interface {
	// Clone durably creates to, which must not exist, with the content of from.
	// It fails with [fs.ErrNotExist] if from does not exist, and may fail with
	// [errors.ErrUnsupported]. The two may share their bytes on the medium, and
	// so their damage, but deleting or replacing one leaves the other alone.
	Clone(ctx context.Context, from, to string) error
}

// A Sweeper is a [Backend] whose unfinished writes take up room without showing
// in a listing, as multipart uploads and temporary files do.
type Sweeper interface {
	// Sweep aborts all unfinished writes below dir. Finished files stay.
	Sweep(ctx context.Context, dir string) error
}

// A File is an open file of a [Backend]. ReadAt may be called concurrently.
type File interface {
	io.ReaderAt
	io.Closer
	// Size is the file's length in bytes when it was opened.
	Size() int64
}

// Versioned is a [File] that can tell itself from other content under its name.
// Indexes of data files are cached only if they are.
type Versioned interface {
	// Version changes when the file is replaced, as an ETag does.
	Version() string
}

// An Entry is a file or folder in a listing.
type Entry struct {
	Name  string // without the folder
	IsDir bool
}

// writeError names the file that a caller asked for, since the errors of the
// operating system name only its temporary stand-in.
func writeError(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writing %s: %w", path, durable.MarkFull(err))
}

// CheckName returns an error that wraps [fs.ErrInvalid] unless a [Backend] takes the
// name. op is the operation that the error is to name.
func CheckName(op, name string) error {
	if !fs.ValidPath(name) || strings.Contains("/"+name, "/.") || strings.ContainsAny(name, "\\\x00") {
		return &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return nil
}
