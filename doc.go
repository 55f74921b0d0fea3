// Package cairn makes a training job safe to kill. Start the same command
// again and it goes on from where it was, with the same weights and the same
// samples in the same order, as if it had never stopped.
//
// A program opens a [Run], tracks its state, and ranges over [Batches]. That
// one program serves the first attempt and every resume. Code that cannot give
// up its loop uses [Start] instead.
//
// `cairn drill -- ./train` proves that the program resumes exactly.
//
// Package loader orders the data, and package checkpoint says how each kind of
// state is stored. Both also work without a run. Package dataset reads files of
// samples, device moves batches to a GPU, and storage/s3, storage/gcs and
// storage/azure keep a run in a bucket.
//
// # Conventions
//
// These hold in all packages of the module.
//
//   - The zero value of an option is its default, unless its comment says that
//     it is required.
//   - Steps count from 1. Ranks, epochs, positions and sample ids count from 0.
//   - Errors wrap their causes, so test for one with [errors.Is].
//   - Structs may gain fields. Name the fields in a literal, and do not compare
//     options with ==.
//   - An interface that a program implements gains no methods. Further abilities
//     come as optional interfaces.
package cairn
