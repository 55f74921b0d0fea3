// Package owndata lets a loader recognise cairn's own data sets, by a way that is no
// part of their API. Reading one runs no code of the user's, so a loader may do that
// in the background without being asked to.
package owndata

// Facts are what a loader may know of such a set.
type Facts struct {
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

// Of returns the facts of a set with a badge of its own. That of an embedded set
// does not count, since a user's type may do anything in its other methods.
func Of(set interface{ Len() int64 }) (_ Facts, ok bool) {
	if w, ok := set.(wearer); ok && w.badge().owner == w {
		return w.badge().facts, true
	}
	return Facts{}, false
}
