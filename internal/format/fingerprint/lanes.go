package fingerprint

// MaxLanes is the most lanes that a stream can have.
const MaxLanes = 1 << 16

// Groups returns gcd(lanes, world), the number of groups of ranks that run the same
// lanes. loader/source_lane.go explains why.
func Groups(lanes, world int) int {
	for world != 0 {
		lanes, world = world, lanes%world
	}
	return lanes
}
