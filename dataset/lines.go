package dataset

import (
	"context"
	"fmt"
)

// LineOptions configure [Lines].
type LineOptions struct {
	// KeepBlank makes samples of the lines that are empty or only white space.
	KeepBlank bool
	Encoding  Encoding
	Options
}

// Lines opens text files. A sample is a line, without its break. A folder stands
// for its .txt and .text files.
func Lines(ctx context.Context, pattern string, opts LineOptions) (*Set[string], error) {
	name := fmt.Sprintf("lines, blank=%t%s", opts.KeepBlank, opts.Encoding.describe())
	return openRecords(ctx, pattern, opts.Options, recordFormat[string]{
		name: name, extensions: []string{".txt", ".text"},
		inspect: func(_ context.Context, f *recordFile, head []byte) (decoder[string], error) {
			if _, err := f.detectCharset(head, opts.Encoding); err != nil {
				return nil, err
			}
			f.frameLines(name, func(line []byte) bool { return !opts.KeepBlank && isBlank(line) })
			return func(span []byte) (string, error) {
				line, err := f.text.firstLine(span)
				return string(line), err
			}, nil
		},
	})
}
