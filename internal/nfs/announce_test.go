package nfs

import (
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestAnnounceOutlastsTheServersTick(t *testing.T) {
	for _, tick := range []time.Duration{time.Microsecond, 4 * time.Millisecond, time.Second, 2 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			began, touches := time.Now(), 0
			var ctime time.Time
			awaitTick(func() (int64, error) {
				touches++
				time.Sleep(100 * time.Microsecond)
				ctime = time.Now().Truncate(tick)
				return ctime.UnixNano(), nil
			})
			testutil.Equal(t, ctime.After(began), tick <= longestTick)
			testutil.Equal(t, touches <= 30 && time.Since(began) <= 2*min(tick, longestTick)+time.Millisecond, true)
		})
	}
}

func TestAnnounceGivesUpOnAFolderThatItCannotTouch(t *testing.T) {
	touches := 0
	awaitTick(func() (int64, error) {
		touches++
		return 0, fs.ErrPermission
	})
	testutil.Equal(t, touches, 1)
}
