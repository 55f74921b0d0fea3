package iterstate

// A BatchDigest holds the hashes of one batch's contents. A resume loads the same batch again
// and compares the hashes, to see a change in the pipeline's functions, which no fingerprint
// can show.
type BatchDigest struct {
	// Before is the rank's state before the batch, and Size the global batch size.
	Before State `json:"before"`
	Size   int   `json:"size"`
	// Positions, IDs and Contents have an element for each sample.
	Positions []int64  `json:"positions"`
	IDs       []int64  `json:"ids"`
	Contents  []uint64 `json:"contents"`
	// Collated is the hash of the collated batch, or zero.
	Collated uint64 `json:"collated"`
}
