package main

// The commands take the URLs of every back end.
import (
	_ "github.com/cairn/cairn/storage/azure"
	_ "github.com/cairn/cairn/storage/gcs"
	_ "github.com/cairn/cairn/storage/hf"
	_ "github.com/cairn/cairn/storage/httpfs"
	_ "github.com/cairn/cairn/storage/s3"
)
