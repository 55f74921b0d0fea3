package supervise

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/cairn/cairn/internal/ranks"
)

// A Place is a supervisor's part in a job. What the flags leave open is Unset.
type Place struct{ Node, Nodes int }

// Unset stands for a number of a [Place] that the scheduler is to supply.
const Unset = -1

// resolve completes a place. A scheduler starts the supervisors as it would start ranks, so it
// places them by the same variables. recorded is the number of nodes of an earlier time, or 0.
func (p Place) resolve(recorded int, getenv func(string) string) (Place, error) {
	if p.Nodes == 1 && p.Node <= 0 {
		return Place{0, 1}, nil
	}
	assumed := max(p.Nodes, 0)
	if p.Nodes == Unset && getenv("WORLD_SIZE") == "" {
		assumed = recorded
	}
	if p.Node == Unset || p.Nodes == Unset {
		node, nodes, err := ranks.FromEnvironment(func(name string) string {
			switch {
			case name == "WORLD_SIZE" && assumed > 0:
				return strconv.Itoa(assumed) // Kubernetes does not say it.
			case name == "RANK" && assumed > 0 && p.Node != Unset:
				return strconv.Itoa(min(p.Node, assumed-1))
			}
			return getenv(name)
		})
		_, _, unassumedErr := ranks.FromEnvironment(getenv)
		switch {
		case err != nil && unassumedErr == nil:
			return p, fmt.Errorf("cannot tell which of the %d nodes this is: give --node-rank, or --nodes 1 to run on this machine alone", assumed)
		case err != nil:
			return p, fmt.Errorf("cannot tell which node of how many this is: give --nodes and --node-rank (%w)", err)
		case p.Nodes != Unset && p.Nodes != nodes:
			return p, fmt.Errorf("--nodes is %d, but the scheduler has started %d supervisors: start one on each node, or give --node-rank too", p.Nodes, nodes)
		case p.Node == Unset:
			p.Node = node
		}
		p.Nodes = nodes
	}
	if p.Node >= p.Nodes {
		return p, fmt.Errorf("--node-rank is %d: it must be less than --nodes, which is %d", p.Node, p.Nodes)
	}
	return p, nil
}

// schedulerReplacesNodes reports whether a node that ends comes back without the others, as a pod does.
func schedulerReplacesNodes() bool { return os.Getenv("JOB_COMPLETION_INDEX") != "" }

// environment returns the variables of one of the node's processes.
func (s *supervisor) environment(local int, run runDetails) []string {
	if s.alone() && s.policy.Ranks == 0 {
		return nil
	}
	env := []string{
		fmt.Sprint("RANK=", s.Place.Node*s.copies()+local), fmt.Sprint("WORLD_SIZE=", s.Place.Nodes*s.copies()),
		fmt.Sprint("NODE_RANK=", s.Place.Node), "MASTER_ADDR=" + run.MasterAddr, "MASTER_PORT=" + run.MasterPort,
	}
	// A scheduler may have started a supervisor for each GPU.
	if own, err := ranks.LocalRank(os.Getenv); err == nil && s.policy.Ranks == 0 {
		return append(env, fmt.Sprint("LOCAL_RANK=", own))
	}
	return append(env, fmt.Sprint("LOCAL_RANK=", local), fmt.Sprint("LOCAL_WORLD_SIZE=", s.copies()))
}

// masterAddr returns the address at which all ranks can reach node 0. A pod's name is known
// only to itself, so this is a number, unless the name stands for loopback here.
func (s *supervisor) masterAddr(ctx context.Context) string {
	if given := os.Getenv("MASTER_ADDR"); given != "" || s.alone() {
		return cmp.Or(given, "127.0.0.1")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	host, _ := os.Hostname()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, address := range addresses {
		if address.IsGlobalUnicast() {
			return address.Unmap().String()
		}
	}
	return host
}
