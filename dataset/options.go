package dataset

import (
	"log/slog"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/storage"
)

// Options apply to all formats. The zero value is ready to use.
type Options struct {
	// More lists further patterns, whose files follow those of the first.
	More []string
	// Split chooses one of a folder's splits, such as "train", "validation" or "test". A folder with
	// several splits is refused without it. "all" takes every file.
	Split string
	// FS or Storage, if set, holds the files in place of the operating system.
	// Storage is taken to be remote, as a bucket is. A pattern that is a URL needs
	// neither, only an import of its back end: see [storage.Open].
	FS      afero.Fs
	Storage storage.Backend

	// Stream reads uncompressed files as if they were compressed, which spares
	// the pass that indexes them.
	Stream bool
	// MaxRecord is the size in bytes of the largest sample, or block that has to
	// be decompressed whole. The default is 256 MiB.
	MaxRecord int64

	// CacheDir holds indexes, and blocks of remote files, for all processes of the user.
	// The default is $CAIRN_CACHE_DIR, or else cairn in [os.UserCacheDir].
	CacheDir string
	// CacheBytes bounds all that the user has in CacheDir, also from other data sets. The default is
	// $CAIRN_CACHE_SIZE, or else 16 GiB or a quarter of the disk's free space, whichever is less.
	CacheBytes int64
	// MemoryBytes bounds the decoded shards or row groups that are kept for
	// random access to MDS, Parquet and Arrow, 256 MiB by default.
	MemoryBytes int64

	// Progress, if set, is told how many bytes have been indexed. Its calls do
	// not overlap. Otherwise a long pass reports to the Logger.
	Progress func(done, total int64)
	// Logger gets warnings about files that are left out or cannot be cached. The default is
	// [slog.Default].
	Logger *slog.Logger
}
