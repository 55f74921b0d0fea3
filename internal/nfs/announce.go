package nfs

import (
	"time"

	"github.com/spf13/afero"
	"golang.org/x/sys/unix"
)

// longestTick is the coarsest timestamp that Announce waits for.
const longestTick = 2 * time.Second

// Announce makes sure that [Revalidate] on other machines sees the changes made to dir so far.
//
// NFSv3 has no change attribute, so clients use the folder's ctime. A client that looked
// just before a change, within the same tick of the server's clock, would keep what it saw
// until the folder changed again. So there Announce touches the folder until its ctime has
// moved on. If it cannot, the change is made all the same.
func Announce(fsys afero.Fs, dir string) {
	if _, ok := fsys.(*afero.OsFs); !ok || fileSystem(dir) != "nfs" {
		return
	}
	awaitTick(func() (int64, error) {
		// Without times, the server uses its own clock, and its answer updates the cached attributes.
		if err := unix.Utimes(dir, nil); err != nil {
			return 0, err
		}
		var stat unix.Stat_t
		err := unix.Stat(dir, &stat)
		return stat.Ctim.Nano(), err
	})
}

// awaitTick calls touch until it returns another time than at first.
func awaitTick(touch func() (ctime int64, err error)) {
	first, err := touch()
	for began, now := time.Now(), first; err == nil && now == first && time.Since(began) <= longestTick; {
		time.Sleep(time.Since(began) / 2)
		now, err = touch()
	}
}
