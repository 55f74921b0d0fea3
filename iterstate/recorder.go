package iterstate

// An Entry describes one rank's part of a batch.
type Entry struct {
	// Start is where the loader stood before the batch.
	Start int64 `json:"start"`
	// Positions holds each sample's place in the global order, rising.
	Positions []int64 `json:"positions"`
	// IDs holds each sample's id in its data set.
	IDs []int64 `json:"ids"`
	// Sources names each sample's part of a mix or concatenation, or is empty.
	Sources []string `json:"sources,omitempty"`
	// Members lists what the samples are made of: each document of a packed row, and
	// both halves of a pair.
	Members []Member `json:"members,omitempty"`
	// Digests holds the user's digest of each sample, or is empty.
	Digests []uint64 `json:"-"`
	// Contents holds a digest of each sample's plain data, or is empty. The loader of
	// a run makes them if it calls any function of the user's.
	Contents []uint64 `json:"-"`
	// State is the state just after the batch.
	State State `json:"state"`
}

// A Member is a sample that is part of a packed row or a pair.
type Member struct {
	// Of is the index of the row or pair in [Entry.IDs].
	Of int `json:"of"`
	Sample
}

// A Recorder is told about each batch before a loader hands it out. Package
// journal has one that writes to disk.
type Recorder interface {
	// Record receives, in order, batches that became ready together. If it fails, the loader
	// returns the error in place of those batches. Calls do not overlap, and the entries are
	// valid during the call only.
	//
	// A loader that has dropped what it prefetched starts again at an earlier position. The
	// entries recorded beyond that position no longer hold.
	Record(entries []Entry) error
}
