// Package loader orders, transforms, batches and prefetches samples, and can
// go on exactly where an earlier loader stopped.
//
// A [Source] defines one global order of samples, which depends on the data,
// the stages and the seeds alone. A [Loader] cuts that order into batches and
// shares each among the ranks. Its [Loader.State] is a place in that order, so
// workers, prefetch depth, batch size and world size may all change at a resume.
//
// # Building a loader
//
// A source begins with [From], [FromSlice], [FromIterator] or [FromSeq]. A stage
// that keeps the type of the samples is a method, such as [Source.Shuffle],
// [Source.Repeat] or [Source.Filter]. A stage that changes the type, or takes several
// sources, is a function: [Map], [FlatMap], [Pack], [PackBestFit], [Bucket], [Mix],
// [MixTokens], [Concat] and [Zip]. Then [New] makes batches that are slices, [NewCollated] batches of a type of
// your own, and [NewBatched] passes on batches that a source has made itself.
//
// # Data of your own
//
// A [Dataset] is read in any order, and an [Iterator] in its own. Package
// loadertest checks that either resumes exactly.
package loader
