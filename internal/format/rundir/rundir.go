// Package rundir is the layout of a run's folder, and the records in it other
// than checkpoints. docs/internals/format.md describes it.
package rundir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/nfs"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// The files at the top of a run's folder.
const (
	IdentityName   = "run.json"
	StopName       = "stop.json"
	CommandName    = "command.json"
	OutageName     = "outage.json"
	FirstBatchName = "witness.json"
	SupervisorLock = "supervisor.lock"
)

// ItemPrefix starts the names of a run's own items, and no name of a user's.
const ItemPrefix = catalog.OwnPrefix

// The items that a run adds to its checkpoints.
const (
	DataItem      = catalog.OwnPrefix + "data"
	MetricsItem   = catalog.MetricsItem
	HistoryItem   = catalog.OwnPrefix + "history"
	OutputItem    = catalog.OwnPrefix + "output"    // only if the run has an output
	DigestItem    = catalog.OwnPrefix + "witness"   // only if the loader calls a function of the user's
	UnchangedItem = catalog.OwnPrefix + "unchanged" // only while no tensor has changed
	FinishedItem  = catalog.OwnPrefix + "finished"  // only if samples ahead are done
	RuntimeItem   = catalog.OwnPrefix + "runtime"   // only if the trainer is written in Python
)

// AttachedPrefix starts the name of the item of each attached file.
const AttachedPrefix = catalog.OwnPrefix + "file."

// JournalsDir is the folder of all journals in the run at dir.
func JournalsDir(dir string) string { return filepath.Join(dir, "journal") }

// JournalDir is the folder of a rank's journal in the run at dir.
func JournalDir(dir string, rank int) string {
	return filepath.Join(JournalsDir(dir), fmt.Sprint("rank-", rank))
}

// JournalRanks returns, in order, the ranks that have a journal in the run at dir.
func JournalRanks(dir string) (found []int) {
	entries, _ := nfs.ReadDir(disk, JournalsDir(dir))
	for _, e := range entries {
		if rank, err := strconv.Atoi(strings.TrimPrefix(e.Name(), "rank-")); err == nil {
			found = append(found, rank)
		}
	}
	slices.Sort(found)
	return found
}

// JournalIsOpen reports whether another process holds pebble's lock of a rank's journal.
func JournalIsOpen(dir string, rank int) bool {
	files := JournalDir(dir, rank)
	entries, _ := nfs.ReadDir(disk, files)
	for _, e := range slices.Backward(entries) {
		if strings.HasPrefix(e.Name(), "generation-") { // The journal has been taken over.
			files = filepath.Join(files, e.Name())
			break
		}
	}
	_, open, _ := Probe(files, "LOCK")
	return open
}

// IsRun reports whether a job or a supervisor has ever used the folder.
func IsRun(entries []storage.Entry) bool {
	return slices.ContainsFunc(entries, func(e storage.Entry) bool {
		job, _ := path.Match("job.*lock", e.Name)
		supervisor, _ := path.Match("supervisor.*lock", e.Name)
		return job || supervisor || e.Name == IdentityName
	})
}

// CheckUsable fails unless the folder is a run or is free to become one. Logs
// do not stand in the way, since launchers create them before the job starts.
func CheckUsable(ctx context.Context, b storage.Backend) error {
	// Each rank asks, and a listing has an entry for each rank's lock.
	if f, err := b.Open(ctx, IdentityName); err == nil {
		return f.Close()
	}
	entries, err := b.List(ctx, ".")
	if err != nil || IsRun(entries) {
		return err
	}
	if attempts, err := catalog.Attempts(ctx, b); err == nil && len(attempts) > 0 {
		return nil
	}
	for _, e := range entries {
		// Ranks and supervisors meet before the first of them writes anything else, and a copy begins among the attempts.
		if !slices.Contains([]string{"lost+found", ranks.Dir, NodesDir, catalog.AttemptsDir}, e.Name) && !slices.Contains([]string{".log", ".out", ".err"}, strings.ToLower(filepath.Ext(e.Name))) {
			return fmt.Errorf("%s is not a cairn run, and it holds %s: use a new or empty folder", b, e.Name)
		}
	}
	return nil
}

// ErrNoRun follows the name of a place that holds neither a run nor a checkpoint store.
var ErrNoRun = errors.New("is not a cairn run: it has no " + IdentityName)

// StoreOf returns where the run in b keeps its checkpoints and records. If b is a folder that names
// another store, it also returns the folder's identity.
func StoreOf(ctx context.Context, b storage.Backend) (store storage.Backend, link *Identity, _ error) {
	entries, err := b.List(ctx, ".")
	if err != nil {
		return nil, nil, err
	}
	if !IsRun(entries) && !isStore(ctx, b) {
		return nil, nil, fmt.Errorf("%s %w", b, ErrNoRun)
	}
	if storage.IsURL(b.String()) {
		return b, nil, nil
	}
	// A damaged identity is left for cairn verify to report.
	if link, _ = Read[Identity](ctx, b, IdentityName); link == nil || link.Storage == "" {
		return b, nil, nil
	}
	if !storage.IsURL(link.Storage) {
		_, err = os.Stat(link.Storage)
	}
	if err == nil {
		store, err = storage.Open(ctx, link.Storage)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s keeps its checkpoints in %s: %w", b, link.Storage, err)
	}
	return store, link, nil
}

func isStore(ctx context.Context, b storage.Backend) bool {
	attempts, _ := catalog.Attempts(ctx, b)
	folders, _ := b.List(ctx, catalog.CheckpointsDir)
	return len(attempts) > 0 || slices.ContainsFunc(folders, func(e storage.Entry) bool {
		_, ok := catalog.ParseID(e.Name)
		return ok
	})
}
