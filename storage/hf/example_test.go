package hf_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn/cairn/dataset"
	_ "github.com/cairn/cairn/storage/hf"
)

func Example() {
	opts := dataset.JSONOptions{Options: dataset.Options{Split: "train"}}
	rows, err := dataset.JSONLines[map[string]any](context.Background(), "hf://datasets/owner/name@v1.0", opts)
	if err != nil {
		log.Fatal(err)
	}
	defer rows.Close()
	fmt.Println(rows.Len())
}
