package dataset

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/cairn/cairn/internal/datafile/option"
)

const tarBlock = 512

// A WebSample is the adjacent members of a tar file that share a key.
type WebSample struct {
	// Key is their folder and their name up to its first dot.
	Key string
	// Fields holds their content by the rest of the name, in lower case.
	Fields map[string][]byte
}

// WebDatasetOptions configure [WebDataset]. The zero value is ready to use.
type WebDatasetOptions struct {
	Metadata Metadata
	Options
}

// Metadata says what becomes of the members that WebDataset reserves for metadata:
// those whose path starts with a name like __meta__. Without it they are an error.
type Metadata string

// What can become of metadata.
const (
	SkipMetadata Metadata = "skip" // as the webdataset library does
	KeepMetadata Metadata = "keep" // as samples
)

var metadataName = regexp.MustCompile(`^__[^/]*__($|/)`)

// WebDataset opens tar files in the WebDataset layout. Members that are hidden,
// have no extension or are not regular files are left out. A folder stands for its
// .tar and .tgz files.
func WebDataset(ctx context.Context, pattern string, opts WebDatasetOptions) (*Set[WebSample], error) {
	name, meta := "webdataset", opts.Metadata
	switch meta {
	case SkipMetadata:
		name += ", metadata=skip"
	case "", KeepMetadata:
	default:
		return nil, option.Metadata.Errorf("dataset: the option Metadata is %q, but must be %q or %q", meta, SkipMetadata, KeepMetadata)
	}
	return openRecords(ctx, pattern, opts.Options, recordFormat[WebSample]{
		name: name, extensions: []string{".tar", ".tgz"},
		inspect: func(_ context.Context, f *recordFile, head []byte) (decoder[WebSample], error) {
			if len(head) < tarBlock {
				return nil, fmt.Errorf("it is cut off, or not a tar file: it ends at offset %d", len(head))
			}
			f.rule, f.frame = "tar "+string(meta), func(in *input) framer { return (&tarFramer{in: in, meta: meta}).next }
			return func(span []byte) (WebSample, error) { return decodeTar(span, f.limit, meta) }, nil
		},
	})
}

// memberOf returns the key and the field of a member that is part of a sample.
func memberOf(h *tar.Header, meta Metadata) (key, field string, ok bool) {
	if meta == SkipMetadata && metadataName.MatchString(h.Name) {
		return "", "", false
	}
	dir, name := path.Split(h.Name)
	stem, field, _ := strings.Cut(name, ".")
	return dir + stem, strings.ToLower(field), stem != "" && field != "" && (h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeGNUSparse)
}

func nextMember(r *tar.Reader) (*tar.Header, error) {
	h, err := r.Next()
	if errors.Is(err, tar.ErrInsecurePath) {
		err = nil // Nothing is unpacked.
	}
	return h, err
}

func decodeTar(span []byte, limit int64, meta Metadata) (s WebSample, err error) {
	for r := tar.NewReader(bytes.NewReader(span[:len(span)/tarBlock*tarBlock])); ; {
		h, err := nextMember(r)
		if isEnd(err) && s.Fields != nil {
			return s, nil
		} else if err != nil {
			return s, errStaleIndex
		}
		key, field, ok := memberOf(h, meta)
		if !ok {
			continue
		}
		if s.Fields == nil {
			s = WebSample{key, make(map[string][]byte)}
		}
		limit -= h.Size
		switch {
		case key != s.Key:
			return s, errStaleIndex
		case s.Fields[field] != nil:
			return s, fmt.Errorf("the sample %q has the field %q twice", key, field)
		case limit < 0:
			return s, option.MaxRecord.Errorf("the sparse members of %q are too large: raise MaxRecord", key)
		}
		s.Fields[field] = make([]byte, h.Size)
		if _, err := io.ReadFull(r, s.Fields[field]); err != nil {
			return s, errStaleIndex
		}
	}
}

// A tarFramer cuts a tar file after the last member of each sample. It knows that a member was the last
// only once it has read the next header.
type tarFramer struct {
	in      *input
	meta    Metadata
	archive *tar.Reader // nil between archives, of which a file may hold several
	// held is what has been read since the last cut. The current sample is held[:end], and the sample
	// that was returned last is held[:returned].
	held          []byte
	end, returned int
	key           string
	ahead         *tar.Header // whose content has not been read
}

func (t *tarFramer) Read(p []byte) (int, error) {
	if int64(len(t.held)-t.end) > t.in.limit {
		return 0, t.in.tooLarge()
	}
	n, err := t.in.Read(p)
	t.held = append(t.held, p[:n]...)
	return n, err
}

func (t *tarFramer) next() ([]byte, error) {
	t.held, t.returned = t.held[:copy(t.held, t.held[t.returned:])], 0
	for {
		if t.archive == nil {
			if err := t.skipZeros(); err != nil {
				return nil, err
			}
			t.archive, t.held = tar.NewReader(t), t.held[:0]
		}
		t.in.at = location{offset: t.in.offset - int64(len(t.held))}
		ended, err := t.readSample()
		if err != nil {
			return nil, t.explain(err)
		}
		if ended {
			t.archive = nil
		}
		if t.end > 0 {
			t.returned, t.end = t.end, 0
			return t.held[:t.returned], nil
		}
	}
}

// readSample reads up to a member of the next sample, or the end of the archive.
func (t *tarFramer) readSample() (ended bool, err error) {
	for {
		h := t.ahead
		t.ahead = nil
		if h == nil {
			before := padded(len(t.held))
			if h, err = nextMember(t.archive); isEnd(err) && len(t.held) < before+tarBlock {
				return false, io.ErrUnexpectedEOF // Only the zeros at the end show that nothing is missing.
			} else if isEnd(err) {
				return true, nil
			} else if err != nil {
				return false, err
			}
		}
		key, _, ok := memberOf(h, t.meta)
		if ok && t.meta == "" && metadataName.MatchString(h.Name) {
			return false, option.Metadata.Errorf("the member %q is named as metadata, not as a sample: set Metadata to %q or %q", h.Name, SkipMetadata, KeepMetadata)
		}
		if ok && t.end > 0 && key != t.key {
			t.ahead = h
			return false, nil
		}
		if h.Size > t.in.limit-int64(len(t.held)+tarBlock) {
			return false, t.in.tooLarge()
		}
		if _, err := io.Copy(io.Discard, t.archive); err != nil {
			return false, err
		}
		if ok {
			t.key, t.end = key, padded(len(t.held))
		}
	}
}

func padded(n int) int { return (n + tarBlock - 1) / tarBlock * tarBlock }

// skipZeros passes the padding after an archive.
func (t *tarFramer) skipZeros() error {
	for from := t.in.offset; t.in.offset-from <= t.in.limit+1<<20; {
		t.in.begin()
		block, err := t.in.Peek(min(tarBlock, t.in.Size()))
		if len(bytes.TrimLeft(block, "\x00")) > 0 {
			return nil
		}
		t.in.skip(len(block))
		if err != nil {
			return err
		}
	}
	return t.in.tooLarge()
}

func (t *tarFramer) explain(err error) error {
	switch {
	case err == io.ErrUnexpectedEOF: //nolint:errorlint // A failed read may wrap it.
		return fmt.Errorf("the archive is cut off: it ends at offset %d", t.in.offset)
	case errors.Is(err, tar.ErrHeader):
		return fmt.Errorf("the header before offset %d is damaged, or it is not a tar file", t.in.offset)
	}
	return err
}
