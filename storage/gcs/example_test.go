package gcs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/gcs"
)

// Importing the package has [storage.Open] take its URLs.
func Example() {
	backend, err := storage.Open(context.Background(), "gs://my-bucket/runs/first/")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(backend)
	// Output: gs://my-bucket/runs/first
}
