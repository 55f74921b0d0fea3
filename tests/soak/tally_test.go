package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn"
)

// whom says which ranks an attempt's kill was for.
func (a *attempt) whom() string {
	switch {
	case a.World == 1:
		return "the only rank"
	case a.Others == 0:
		return "all ranks at once"
	case a.Victim == 0:
		return "rank 0, then the others"
	}
	return "another rank, then the others"
}

var saveModes = map[cairn.SaveMode]string{cairn.Sync: "Sync", cairn.Async: "Async", cairn.Overlapped: "Overlapped"}

// where says what the job was doing when the victim died. The victim's last event tells that
// roughly. Within the loop, saves and pruning show in what they have left in the folder.
func (a *attempt) where() string {
	var last event
	for _, e := range a.events {
		if e.Rank == a.Victim && e.Level == "" && e.Kind != saving {
			last = e
		}
	}
	switch last.Kind {
	case spawned:
		return "starting the process"
	case opening:
		return "opening the run"
	case resuming:
		return "resuming"
	}
	switch n := len(a.folders); {
	case n > 0 && !a.folders[n-1].committed && a.Tier != "":
		return "promoting"
	case n > 0 && !a.folders[n-1].committed:
		return "saving, " + saveModes[a.SaveMode]
	case a.prunes(a.folders) && a.folders[n-1].step > a.resumedAt():
		return "pruning"
	case last.Step == lastStep:
		return "ending"
	}
	return "between saves"
}

// resumedAt returns the step that the ranks have restored, if any has.
func (a *attempt) resumedAt() int {
	for _, e := range a.events {
		if e.Kind == restored {
			return int(e.Step)
		}
	}
	return 0
}

// A tally counts the kills that have hit a live victim. An attempt counts once, however many
// of its ranks were killed.
type tally struct {
	mu                     sync.Mutex
	kills, processes, runs int
	counts                 map[string]int
}

func (c *tally) addKill(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kills++
	for rank := range a.World {
		if a.killed(rank) {
			c.processes++
		}
	}
	c.counts["killed: "+a.whom()]++
	c.counts["while: "+a.where()]++
	c.counts[fmt.Sprint("world size: ", a.World)]++
}

func (c *tally) addRun() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs++
}

func (c *tally) total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kills
}

func (c *tally) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var text strings.Builder
	fmt.Fprintf(&text, "%d kills ended %d processes; %d runs ended with the weights of an unbroken one\n", c.kills, c.processes, c.runs)
	for _, name := range slices.Sorted(maps.Keys(c.counts)) {
		fmt.Fprintf(&text, "%6d  %s\n", c.counts[name], name)
	}
	return text.String()
}
