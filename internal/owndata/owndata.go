// Package owndata lets a loader recognise cairn's own data sets, by a way that is no
// part of their API. Reading one runs no code of the user's, so a loader may do that
// in the background without being asked to.
package owndata

// Facts are what a loader may know of such a set.
type Facts[T any] struct {
	// SampleBytes is about the memory of an average sample, or 0 if that is unknown.
	SampleBytes int64
	// Reserve, if set, gives those samples of a batch that have no memory to reuse
	// their shares of one allocation. Each of them keeps all of it alive.
	Reserve func(batch []T)
}

// A Badge is what a data set embeds to be recognised. It has nothing exported, so
// it adds nothing to the set's API. The zero value is no badge.
type Badge[T any] struct {
	owner wearer[T]
	facts Facts[T]
}

type wearer[T any] interface{ badge() *Badge[T] }

func (b *Badge[T]) badge() *Badge[T] { return b }

// NewBadge returns the badge for a set to embed.
func NewBadge[T any](set wearer[T], facts Facts[T]) Badge[T] { return Badge[T]{set, facts} }

// Of returns the facts of a set with a badge of its own. That of an embedded set
// does not count, since a user's type may do anything in its other methods.
func Of[T any](set interface{ Len() int64 }) (_ Facts[T], ok bool) {
	if w, ok := set.(wearer[T]); ok && w.badge().owner == w {
		return w.badge().facts, true
	}
	return Facts[T]{}, false
}
