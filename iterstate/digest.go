package iterstate

// A BatchDigest is what a loader made of one batch. A resume makes that batch again,
// and so sees a change in the pipeline's functions, which no fingerprint can.
type BatchDigest struct {
	// Before is the rank's state before the batch, and Size the global batch size.
	Before State `json:"before"`
	Size   int   `json:"size"`
	// These have an element for each sample.
	Positions []int64  `json:"positions"`
	IDs       []int64  `json:"ids"`
	Contents  []uint64 `json:"contents"`
	// Collated is the digest of what the collating function made of them, or zero.
	Collated uint64 `json:"collated"`
}
