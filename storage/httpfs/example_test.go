package httpfs_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/cairn/cairn/dataset"
	_ "github.com/cairn/cairn/storage/httpfs"
)

// A server has no listing, so braces name the shards.
func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/part-0.txt" && r.URL.Path != "/part-1.txt" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, "one line\nand another\n")
	}))
	defer server.Close()

	lines, err := dataset.Lines(context.Background(), server.URL+"/part-{0..1}.txt", dataset.LineOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer lines.Close()
	fmt.Println(lines.Len())
	// Output: 4
}
