package docs

import "github.com/cairn/cairn/loader"

type Row struct{ Text string }

var (
	web, code, maths loader.Source[Row]
	books, chat      loader.Source[[]int32]
)
