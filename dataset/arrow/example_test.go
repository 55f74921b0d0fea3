package arrow_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/arrow"
)

// This reads one split of a DatasetDict that save_to_disk has written.
func Example() {
	type Row struct {
		Label int
		Grid  [2][2]int32
		Image struct{ Bytes []byte }
	}
	ctx := context.Background()
	train, err := arrow.Open[Row](ctx, "testdata/saved", arrow.Options{Options: dataset.Options{Split: "train"}})
	if err != nil {
		log.Fatal(err)
	}
	defer train.Close()
	first, err := train.Get(ctx, 0)
	fmt.Println(train.Len(), first, err)
	// Output: 4 {1 [[5 1] [2 3]] {[112 110 103]}} <nil>
}
