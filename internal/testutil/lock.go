package testutil

import (
	"os"
	"regexp"
	"time"
)

var (
	lockHost  = regexp.MustCompile(`on .*, since`)
	lockLease = regexp.MustCompile(`refreshed every \S+ on machine \w+`)
)

// MoveLock makes the file of a run's lock say that its holder is on the host node9, and has
// promised to refresh it with that period. A short one saves a test from waiting for a dead holder.
func MoveLock(t T, path string, period time.Duration) {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	text = lockHost.ReplaceAll(text, []byte("on node9, since"))
	text = lockLease.ReplaceAll(text, []byte("refreshed every "+period.String()+" on machine 9"))
	Must(t, os.WriteFile(path, text, 0o666))
}

// Unheard drops the news of a wait for a lock.
func Unheard(string) {}
