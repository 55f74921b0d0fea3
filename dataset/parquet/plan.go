package parquet

import (
	"fmt"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go/format"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// plans are those of a set, whose files mostly share one. It is safe for concurrent use.
type plans struct {
	selection *columnar.Selection

	mu    sync.Mutex
	known map[xxh3.Uint128]*plan // by the hash of schema and blank columns, which most files share
}

// A plan is how samples are made from the files of one schema.
type plan struct {
	*columnar.Plan
	nodes   tree
	columns int     // in the files
	leaves  []*node // the columns to read
}

// of returns the plan for a schema, which is given both as stored and decoded.
func (all *plans) of(stored []byte, schema []format.SchemaElement, allNull []int) (p *plan, err error) {
	hash := xxh3.Hash128(fmt.Append(slices.Clip(stored), allNull))
	all.mu.Lock()
	defer all.mu.Unlock()
	if p := all.known[hash]; p != nil {
		return p, nil
	}
	p = new(plan)
	if p.nodes, p.columns, err = parseSchema(schema); err != nil {
		return nil, err
	}
	for _, n := range p.nodes {
		_, isAllNull := slices.BinarySearch(allNull, n.column)
		n.AllNull = isAllNull && n.physical == format.Double
	}
	if p.Plan, err = all.selection.Plan(&p.nodes[len(p.nodes)-1].Node); err != nil {
		return nil, err
	}
	for _, leaf := range p.Leaves {
		p.leaves = append(p.leaves, p.nodes[leaf.ID])
	}
	all.known[hash] = p
	return p, nil
}
