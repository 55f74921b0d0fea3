package ranks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
)

const (
	joinFolder = "join"
	rosterName = "roster"
)

// A hello is a rank's request to join.
type hello struct {
	Nonce string `json:"nonce"`
	World int    `json:"world"`
}

// Join waits until all ranks have called it with the same name.
//
// The store may hold anything that earlier launches left. So rank 0 names a new
// folder, each other rank puts a fresh nonce into whichever folder is named at
// the time, and goes on only when rank 0's roster there lists that nonce.
func Join(ctx context.Context, b *guard.Store, name string, p Place) (*Group, error) {
	p.Timeout = cmp.Or(p.Timeout, DefaultTimeout)
	g := &Group{Place: p, store: b, rounds: make(map[string]int)}
	if p.World == 1 {
		return g, nil
	}
	join := g.follow
	if p.Leads() {
		join = g.lead
	}
	if err := join(ctx, Dir+"/"+name, hello{rand.Text(), p.World}); err != nil {
		return nil, fmt.Errorf("joining as rank %d of %d in %s: %w", p.Rank, p.World, b, err)
	}
	return g, nil
}

func (g *Group) lead(ctx context.Context, root string, me hello) error {
	old, err := g.store.List(ctx, root)
	if err != nil {
		return err
	}
	g.dir = root + "/" + me.Nonce
	if err := g.store.Put(ctx, root+"/current", checkedjson.Write(message[hello]{Value: me})); err != nil {
		return err
	}
	hellos, err := gather(ctx, g, joinFolder, "join", me, g.Timeout)
	roster := make([]string, g.World)
	for rank, h := range hellos {
		if roster[rank] = h.Nonce; err == nil && h.World != g.World {
			err = fmt.Errorf("rank %d was started in a world of %d, but rank 0 in one of %d", rank, h.World, g.World)
		}
	}
	if err := errors.Join(err, publish(ctx, g, rosterName, roster, err)); err != nil {
		return err
	}
	for _, e := range old {
		if e.IsDir {
			g.stale = append(g.stale, root+"/"+e.Name)
		}
	}
	return nil
}

func (g *Group) follow(ctx context.Context, root string, me hello) error {
	var verdict error
	err := g.awaitLeader(ctx, joinFolder, "join", func() (bool, error) {
		leader, ok, err := peek[hello](ctx, g.store, root+"/current")
		if !ok {
			return false, err
		}
		if dir := root + "/" + leader.Value.Nonce; dir != g.dir {
			g.dir = dir
			// In the folder of a dead launch the name may be taken, or the folder just being removed.
			err := g.store.Create(ctx, dir+"/"+g.Own(joinFolder), checkedjson.Write(message[hello]{Value: me}))
			if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
				g.dir = ""
				return false, err
			}
		}
		roster, _, err := peek[[]string](ctx, g.store, g.dir+"/"+rosterName)
		verdict = roster.Fault.Err()
		return g.Rank < len(roster.Value) && roster.Value[g.Rank] == me.Nonce, err
	})
	if errors.Is(err, ErrTimeout) && g.dir != "" {
		return fmt.Errorf("%w; or another process has this rank", err)
	}
	return cmp.Or(err, verdict)
}
