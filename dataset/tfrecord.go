package dataset

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
)

// A TFRecord is a length of eight bytes, its checksum, the payload and its checksum.
const (
	tfHeader  = 12
	tfTrailer = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// TFRecordOptions configure [TFRecord]. The zero value is ready to use.
type TFRecordOptions struct{ Options }

// TFRecord opens TensorFlow's record files, also those of its GZIP and ZLIB kinds,
// and checks both checksums of each record. A sample is its payload, which is usually
// for [ParseTFExample]. A folder stands for its .tfrecord, .tfrecords and .tfrec files.
func TFRecord(ctx context.Context, pattern string, opts TFRecordOptions) (*Set[[]byte], error) {
	return openRecords(ctx, pattern, opts.Options, recordFormat[[]byte]{
		name: "tfrecord", extensions: []string{".tfrecord", ".tfrecords", ".tfrec"},
		compression: compressionOfTFRecords,
		inspect: func(_ context.Context, f *recordFile, _ []byte) (decoder[[]byte], error) {
			f.rule, f.frame = "tfrecord", frameTFRecords
			return decodeTFRecord, nil
		},
	})
}

// compressionOfTFRecords takes a file for plain if its first length has a valid checksum, even if the
// length looks like a magic number.
func compressionOfTFRecords(start []byte, guess datafile.Compression) datafile.Compression {
	switch {
	case len(start) >= tfHeader && hasValidChecksum(start[:tfHeader]):
		return ""
	case guess == "" && datafile.MayBeZlib(start):
		return datafile.Zlib
	}
	return guess
}

// hasValidChecksum reports whether b ends in the masked checksum of the rest.
func hasValidChecksum(b []byte) bool {
	data, sum := b[:len(b)-4], b[len(b)-4:]
	return bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15)+0xa282ead8 == binary.LittleEndian.Uint32(sum)
}

func frameTFRecords(in *input) framer {
	record := make([]byte, tfHeader)
	return func() ([]byte, error) {
		in.begin()
		_, err := io.ReadFull(in, record[:tfHeader])
		if err == nil {
			size := binary.LittleEndian.Uint64(record)
			if !hasValidChecksum(record[:tfHeader]) {
				return nil, errors.New("the length of the record fails its checksum: the file is damaged, or not a TFRecord file")
			}
			if size > uint64(in.limit) || int64(size)+tfHeader+tfTrailer > in.limit {
				return nil, in.tooLarge()
			}
			record = slices.Grow(record[:tfHeader], int(size)+tfTrailer)[:tfHeader+size+tfTrailer]
			_, err = io.ReadFull(in, record[tfHeader:])
		}
		if in.offset > in.at.offset && (isEnd(err) || err == io.ErrUnexpectedEOF) { //nolint:errorlint // A failed read may wrap it.
			err = fmt.Errorf("the record is cut off at offset %d", in.offset)
		}
		return record, err
	}
}

func decodeTFRecord(record []byte) ([]byte, error) {
	size := len(record) - tfHeader - tfTrailer
	if size < 0 || binary.LittleEndian.Uint64(record) != uint64(size) {
		return nil, errStaleIndex
	}
	if !hasValidChecksum(record[tfHeader:]) {
		return nil, errors.New("the record fails its checksum")
	}
	return bytes.Clone(record[tfHeader:][:size]), nil
}
