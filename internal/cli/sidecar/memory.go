package sidecar

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

// A memory is a file without a name that both processes map. Whichever needs more room lengthens it.
type memory struct {
	file   *os.File
	mapped []byte
	// spaces holds the addresses that are set aside for each mapping, the current one's last.
	spaces [][]byte
	// provided is how much of the file has been given pages.
	provided int
}

func newMemory(label string) (*memory, error) {
	file, err := namelessFile(label)
	if err != nil {
		return nil, fmt.Errorf("cannot make memory to share with the trainer: %w", err)
	}
	return &memory{file: file}, nil
}

// first returns the first bytes of the memory, all of which are about to be used. They stay valid until
// forgetEarlier is called after a larger call.
func (m *memory) first(size int) ([]byte, error) {
	if size > len(m.mapped) {
		if err := m.remap(size); err != nil {
			return nil, fmt.Errorf("cannot share %d bytes of memory with the trainer: %w", size, err)
		}
	}
	if whole := size - size%hugePage; whole > m.provided {
		provideHugePages(m.mapped[m.provided:whole])
		m.provided = whole
	}
	return m.mapped[:size:size], nil
}

func (m *memory) remap(least int) error {
	info, err := m.file.Stat()
	if err != nil {
		return err
	}
	size := int(info.Size())
	if size < least {
		size = 2 * least // Pages that are never written cost nothing.
		if err := m.file.Truncate(int64(size)); err != nil {
			return err
		}
	}
	// Huge pages need an address that is a multiple of their size.
	space, err := unix.Mmap(-1, 0, size+hugePage, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	aligned := space[-uintptr(unsafe.Pointer(&space[0]))%hugePage:][:size]
	_, err = unix.MmapPtr(int(m.file.Fd()), 0, unsafe.Pointer(&aligned[0]), uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		return errors.Join(err, unix.Munmap(space))
	}
	m.mapped, m.spaces = aligned, append(m.spaces, space)
	return nil
}

// forgetEarlier removes the mappings from before the file grew.
func (m *memory) forgetEarlier() {
	for ; len(m.spaces) > 1; m.spaces = m.spaces[1:] {
		_ = unix.Munmap(m.spaces[0])
	}
}

// free gives the pages back, even if a fork of the trainer still has the file open.
func (m *memory) free() error { return m.file.Truncate(0) }
