// Package gomlx makes training with GoMLX safe to kill.
//
// [Train] runs a trainer's loop inside a [cairn.Run]. It saves the weights, the
// optimizer's moments, the step and the generator together with the position in
// the data, and the next attempt goes on from there.
//
// Its data comes from a loader whose batches are a [Batch]: any source that is
// collated into tensors, or a GoMLX data set through [FromDataset]. [NewDataset]
// goes the other way, and gives such a loader to whatever takes a GoMLX data set.
//
// The package imports no back end, so the program chooses one. It is a module of
// its own, to keep GoMLX out of the programs that do not use it.
package gomlx
