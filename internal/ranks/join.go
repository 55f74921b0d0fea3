package ranks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

const (
	joinFolder = "join"
	// currentName names the folder of the latest group.
	currentName = Dir + "/current"
)

// A hello is a rank's request to join.
type hello struct {
	Nonce string `json:"nonce"`
	World int    `json:"world"`
}

// A Link is a watched store, through which a process meets the other ranks of its job.
// All who use one Link share one [Group].
type Link struct {
	*guard.Store
	place Place
	group *Group // nil before Join
}

// NewLink returns b if that is a Link already, as bufio.NewReader does with a Reader. So a
// run and its checkpoint store are in the same group.
func NewLink(b storage.Backend, p Place, log *slog.Logger) *Link {
	if l, ok := b.(*Link); ok {
		return l
	}
	p.Timeout = cmp.Or(p.Timeout, DefaultTimeout)
	return &Link{Store: guard.Watch(b, log), place: p}
}

// Join waits until all ranks have called it, and from then on returns the same group.
//
// The store may hold anything that earlier attempts left. So rank 0 names a new
// folder, each other rank puts a fresh nonce into whichever folder is named at
// the time, and goes on only when rank 0's answer there repeats that nonce.
func (l *Link) Join(ctx context.Context) (*Group, error) {
	if l.group != nil {
		return l.group, nil
	}
	g := &Group{membership: &membership{Place: l.place, store: l.Store, rounds: make(map[string]int)}}
	if g.World > 1 {
		join := g.follow
		if g.Leads() {
			join = g.lead
		}
		if err := join(ctx, hello{rand.Text(), g.World}); err != nil {
			return nil, fmt.Errorf("joining as rank %d of %d in %s: %w", g.Rank, g.World, l, err)
		}
	}
	l.group = g
	return g, nil
}

func (g *Group) lead(ctx context.Context, me hello) error {
	old, err := g.store.List(ctx, Dir)
	if err != nil {
		return err
	}
	g.dir = Dir + "/" + me.Nonce
	if err := g.store.Put(ctx, currentName, checkedjson.WriteCompact(message[hello]{Value: me})); err != nil {
		return err
	}
	hellos, err := gather(ctx, g, joinFolder, "join", me, g.Timeout)
	for rank, h := range hellos {
		if err == nil && h.World != g.World {
			err = fmt.Errorf("rank %d was started with a world size of %d, but rank 0 with %d", rank, h.World, g.World)
		}
	}
	nonce := func(rank int) string { return hellos[rank].Nonce }
	if err := errors.Join(err, answerAll(ctx, g, joinFolder, nonce, err)); err != nil {
		return err
	}
	for _, e := range old {
		if e.IsDir {
			g.stale = append(g.stale, Dir+"/"+e.Name)
		}
	}
	return nil
}

func (g *Group) follow(ctx context.Context, me hello) error {
	var verdict error
	err := g.awaitLeader(ctx, joinFolder, "join", func() (bool, error) {
		leader, ok, err := peek[hello](ctx, g.store, currentName)
		if !ok {
			return false, err
		}
		if dir := Dir + "/" + leader.Value.Nonce; dir != g.dir {
			g.dir = dir
			// In the folder of a dead attempt the name may be taken, or the folder just being removed.
			err := g.store.Create(ctx, dir+"/"+g.Own(joinFolder), checkedjson.WriteCompact(message[hello]{Value: me}))
			if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
				g.dir = ""
				return false, err
			}
		}
		answer, _, err := peek[string](ctx, g.store, g.dir+"/"+g.Own(joinFolder+answersFolder))
		verdict = answer.Fault.Err()
		return answer.Value == me.Nonce, err
	})
	if errors.Is(err, ErrTimeout) && g.dir != "" {
		return fmt.Errorf("%w; or another process has this rank", err)
	}
	return cmp.Or(err, verdict)
}
