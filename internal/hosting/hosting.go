// Package hosting lets a run take charge of a loader, by a way that is no part of
// the loader's API.
package hosting

import "github.com/cairn/cairn/iterstate"

// A Job is what drives a loader.
type Job struct {
	Rank, World int
	// UnevenEnds turns on the loader's option of that name.
	UnevenEnds bool
	Recorder   iterstate.Recorder
	// Evaluation asks for every sample once. The loader goes back to its start,
	// and allows uneven ends.
	Evaluation bool
}

// A Socket is what a loader embeds to be a [Guest]. It has nothing exported, so it
// adds nothing to the loader's API.
type Socket struct {
	attach func(Job) error
	ready  func() bool
}

// NewSocket returns a socket through which [Attach] and [Ready] call the loader.
func NewSocket(attach func(Job) error, ready func() bool) Socket { return Socket{attach, ready} }

func (s *Socket) socket() *Socket { return s }

// A Guest is a loader of any type of data.
type Guest interface{ socket() *Socket }

// Attach gives a loader at its start the rank, world and recorder of a job. It
// fails if the loader's options say otherwise.
func Attach(g Guest, j Job) error { return g.socket().attach(j) }

// Ready reports whether a loader's next batch, or its failure, has been prefetched.
func Ready(g Guest) bool { return g.socket().ready() }
