// Package dataset reads the files that corpora come in, as data sets for
// loader.From: tokens, JSON Lines, text, CSV, WebDataset, TFRecord, Mosaic MDS, and
// folders in which each file is a sample. Packages parquet and arrow add those formats.
//
// # Patterns
//
// A pattern is a file, a folder, or a glob with *, ?, [a-z] and ** for any
// folders. It may have lists and ranges in braces: {train,val}-{000..127}.tar. A
// folder stands for the files of the format in and below it. What a glob or a
// folder matches is taken in the byte order of the paths.
//
// A pattern may be a URL, such as s3://bucket/train-*.bin, if the program imports
// its back end from below package storage.
//
// # Splits
//
// A folder's splits are recognised by name, as on the Hugging Face hub: shards such as
// data/train_sft-00000-of-00002.parquet, folders such as val/, and files such as wiki.test.txt.
// [Options.Split] chooses a split.
//
// # Indexed sets and streams
//
// Uncompressed files can be read in any order. Where their format has no index,
// one is built on first use and cached. If any file of lines, tar or TFRecord is
// gzip or zstd data, the set is a stream instead: see [Set.Len].
package dataset
