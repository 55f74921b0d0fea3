package datafile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// A seekPoint is a place in a gzip file from which it can be decompressed: the start of a member, or
// else the end of a deflate block, which needs the 32 KiB before it and the member's checksum so far.
type seekPoint struct {
	flate.InflateCheckpoint
	inMember  bool
	crc, size uint32
}

// A gunzip reads gzip members one after another. Unlike the library's reader, it can start at a
// seekPoint, and tell of those that it passes.
type gunzip struct {
	from     *bufio.Reader
	consumed func() int64 // of the file
	header   gzip.Reader
	member   io.Reader // nil between members
	produced int64
	// crc and size are those of the member so far.
	crc, size uint32

	// found, if set, gets a point for about every so many bytes of the file.
	found       func(seekPoint)
	every, last int64
	// reached is a point whose content is still in the decoder.
	reached *seekPoint
}

func (z *gunzip) resume(p seekPoint) {
	z.produced, z.crc, z.size = p.UncompressedOffset, p.crc, p.size
	if p.inMember {
		z.member = flate.NewReaderOpts(z.from, flate.WithResumeFrom(p.InflateCheckpoint))
	}
}

func (z *gunzip) pointIsDue(offset int64) bool {
	due := z.found != nil && z.reached == nil && offset >= z.last+z.every
	if due {
		z.last = offset
	}
	return due
}

// begin reads a member's header. It returns io.EOF if there is none.
func (z *gunzip) begin() error {
	at := z.consumed()
	if err := z.header.Reset(z.from); err != nil {
		return err
	}
	if z.pointIsDue(at) {
		z.found(seekPoint{InflateCheckpoint: flate.InflateCheckpoint{CompressedOffset: at, UncompressedOffset: z.produced}})
	}
	var opts []flate.ReaderOpt
	if start, produced := z.consumed(), z.produced; z.found != nil {
		opts = append(opts, flate.WithEobCallback(func(at flate.InflateCheckpoint) {
			if !at.Final && z.pointIsDue(start+at.CompressedOffset) {
				at.CompressedOffset, at.UncompressedOffset, at.Window = start+at.CompressedOffset, produced+at.UncompressedOffset, bytes.Clone(at.Window)
				z.reached = &seekPoint{InflateCheckpoint: at, inMember: true}
			}
		}))
	}
	z.member, z.crc, z.size = flate.NewReaderOpts(z.from, opts...), 0, 0
	return nil
}

func (z *gunzip) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if z.member == nil {
			if err := z.begin(); err != nil {
				return 0, err
			}
		}
		n, err = z.member.Read(p)
		z.pass(p[:n])
		if err == io.EOF { //nolint:errorlint // as io.Reader has it
			err = z.end()
		}
	}
	return n, err
}

func (z *gunzip) pass(content []byte) {
	add := func(n int64) {
		z.crc, z.size, z.produced = crc32.Update(z.crc, crc32.IEEETable, content[:n]), z.size+uint32(n), z.produced+n
		content = content[n:]
	}
	if p := z.reached; p != nil && p.UncompressedOffset <= z.produced+int64(len(content)) {
		add(p.UncompressedOffset - z.produced)
		p.crc, p.size, z.reached = z.crc, z.size, nil
		z.found(*p)
	}
	add(int64(len(content)))
}

// end checks a member's trailer.
func (z *gunzip) end() error {
	var trailer [8]byte
	z.member = nil
	switch _, err := io.ReadFull(z.from, trailer[:]); {
	case errors.Is(err, io.EOF) && !errors.As(err, new(*ReadError)):
		return io.ErrUnexpectedEOF
	case err != nil:
		return err
	case binary.LittleEndian.Uint64(trailer[:]) != uint64(z.size)<<32|uint64(z.crc):
		return gzip.ErrChecksum
	}
	return nil
}

func (*gunzip) Close() error { return nil }
