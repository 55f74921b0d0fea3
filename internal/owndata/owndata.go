// Package owndata lets a loader recognise cairn's own data sets, by a way that is no
// part of their API. Reading one runs no code of the user's, so a loader may do that
// in the background without being asked to.
package owndata

import "github.com/cairn/cairn/internal/datafile"

// Facts are what a loader may know of such a set.
type Facts struct {
	// Files are the set's own. Fingerprint takes only samples of them, so it needs no wait.
	Files       *datafile.Group
	Fingerprint string
	// CallsUser is set if reading the set runs code of the user's after all.
	CallsUser bool
	// SampleBytes is the size of an average sample, in the file where that is largest.
	// It is 0 if that is unknown.
	SampleBytes int64
	// Bulky is set if the samples are likely large, as images are.
	Bulky bool
	// Reserve, which only a set of tokens has, gives those samples of a batch that have
	// no memory to reuse their shares of one allocation. Each keeps all of it alive.
	Reserve func(batch [][]int32)
}

// A Badge is what a data set embeds to be recognised. It has nothing exported, so
// it adds nothing to the set's API. The zero value is no badge.
type Badge struct {
	owner wearer
	facts Facts
}

type wearer interface{ badge() *Badge }

func (b *Badge) badge() *Badge { return b }

// NewBadge returns the badge for a set to embed.
func NewBadge(set wearer, facts Facts) Badge { return Badge{set, facts} }

// Of returns the facts of a set with a badge of its own. A user's type that embeds one may do
// anything in its other methods, so of that only the files are known.
func Of(set interface{ Len() int64 }) (_ Facts, own bool) {
	w, ok := set.(wearer)
	switch {
	case !ok:
		return Facts{CallsUser: true}, false
	case w.badge().owner != w:
		return Facts{CallsUser: true, Files: w.badge().facts.Files, Bulky: w.badge().facts.Bulky}, false
	}
	return w.badge().facts, true
}
