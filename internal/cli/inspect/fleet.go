package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/storeurl"
	metrichistory "github.com/cairn/cairn/metrics/history"
)

// findDepth is how far below a folder runs are looked for, as in runs/sweep/lr-1e-3/seed-1.
const findDepth = 3

// A Fleet is the runs at and below some paths, which may come and go. It is not safe for concurrent use.
type Fleet struct {
	Paths []string
	// Query selects what the curves hold.
	Query metrichistory.Query

	open map[string]*Run
}

// A Member is a run of a fleet. Its JSON is a status with two more keys.
type Member struct {
	Path string `json:"run"`
	// Error says why the run cannot be read. Run and Status are nil then.
	Error string `json:"error,omitempty"`
	*Status
	Run *Run `json:"-"`
}

// Look finds the runs, and takes the status of each. A path without any gives a member with an error.
func (f *Fleet) Look(ctx context.Context) []Member {
	seen, open := make(map[string]bool), make(map[string]*Run)
	members := slices.DeleteFunc(f.lookAt(ctx, f.Paths, 0), func(m Member) bool {
		place := m.Path
		if m.Run != nil {
			place = m.Run.store.String()
		}
		again := seen[place]
		seen[place] = true
		return again
	})
	for _, m := range members {
		if m.Run != nil {
			open[m.Run.path] = m.Run
		}
	}
	f.open = open
	return members
}

// Errors joins those of the members.
func Errors(members []Member) (err error) {
	for _, m := range members {
		if m.Error != "" {
			err = errors.Join(err, errors.New(m.Error))
		}
	}
	return err
}

func (f *Fleet) lookAt(ctx context.Context, paths []string, depth int) []Member {
	found, _ := readEach(ctx, paths, func(ctx context.Context, path string) ([]Member, error) {
		members, err := f.members(ctx, path, depth)
		if err != nil && (depth == 0 || !errors.Is(err, fs.ErrPermission)) {
			members = []Member{{Path: storeurl.Conceal(path), Error: storeurl.Conceal(err.Error())}}
		}
		return members, nil
	})
	return slices.Concat(found...)
}

func (f *Fleet) members(ctx context.Context, path string, depth int) (_ []Member, err error) {
	run := f.open[path]
	if run == nil || run.hasMoved(ctx) {
		if run, err = OpenRun(ctx, path); errors.Is(err, rundir.ErrNoRun) {
			return f.below(ctx, path, depth)
		} else if err != nil {
			return nil, err
		}
		run.sketch.Query = f.Query
	}
	status, err := run.Status(ctx)
	if err != nil {
		return nil, err
	}
	return []Member{{Path: storeurl.Conceal(path), Status: status, Run: run}}, nil
}

func (f *Fleet) below(ctx context.Context, path string, depth int) ([]Member, error) {
	if depth == findDepth {
		return nil, nil
	}
	b, err := openBackend(ctx, path)
	if err != nil {
		return nil, err
	}
	entries, err := b.List(ctx, ".")
	if err != nil {
		return nil, err
	}
	var folders []string
	query := storeurl.Query(path)
	for _, e := range entries {
		folder := strings.TrimRight(strings.TrimSuffix(path, query), "/") + "/" + e.Name + query
		if !strings.HasPrefix(e.Name, ".") && (e.IsDir || isLocalFolder(folder)) {
			folders = append(folders, folder)
		}
	}
	members := f.lookAt(ctx, folders, depth+1)
	if len(members) == 0 && depth == 0 {
		return nil, fmt.Errorf("%s %w, and no run lies below it", path, rundir.ErrNoRun)
	}
	return members, nil
}

// isLocalFolder follows a symbolic link.
func isLocalFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// hasMoved reports whether the run's folder no longer names the store that was opened.
func (r *Run) hasMoved(ctx context.Context) bool {
	if r.local == nil {
		return false
	}
	id, _ := rundir.Read[rundir.Identity](ctx, r.local, rundir.IdentityName)
	return id == nil || id.Storage != cmp.Or(r.link, new(rundir.Identity)).Storage
}
