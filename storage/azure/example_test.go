package azure_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/azure"
)

// Importing the package has [storage.Open] take its URLs.
func Example() {
	backend, err := storage.Open(context.Background(), "abfss://runs@myaccount.dfs.core.windows.net/first/")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(backend)
	// Output: az://runs@myaccount/first
}
