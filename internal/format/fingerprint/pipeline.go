// Package fingerprint holds the rules by which a stored iterator state fits a loader.
package fingerprint

import (
	"fmt"
	"slices"
)

// MaxLanes is the most lanes that a stream can have.
const MaxLanes = 1 << 16

// Groups returns gcd(lanes, world). Position p is rank p mod W's and comes from
// lane p mod L, so a rank needs just the lanes that equal it modulo this. The
// ranks that need the same lanes form a group, and each runs them all.
func Groups(lanes, world int) int {
	for world != 0 {
		lanes, world = world, lanes%world
	}
	return lanes
}

// Match returns an error that names the first difference between two descriptions
// of data and its stages.
func Match(saved, current []string) error {
	if slices.Equal(saved, current) {
		return nil
	}
	i := 0
	for i < min(len(saved), len(current)) && saved[i] == current[i] {
		i++
	}
	line := func(p []string) string {
		if i < len(p) {
			return p[i]
		}
		return "no further stage"
	}
	return fmt.Errorf("the data or its pipeline has changed: the saved state has %s, but the loader has %s", line(saved), line(current))
}
