package parquet

import (
	"fmt"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go/format"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A choice is what the caller wants of each file. It is safe for concurrent use.
type choice struct {
	*columnar.Choice

	mu    sync.Mutex
	plans map[xxh3.Uint128]*plan // by the hash of schema and blank columns, which most files share
}

// A plan is how samples are made from the files of one schema.
type plan struct {
	*columnar.Plan
	nodes   tree
	columns int     // in the files
	leaves  []*node // the columns to read
}

// plan returns the plan for a schema, which is given both as stored and decoded.
func (c *choice) plan(stored []byte, schema []format.SchemaElement, blank []int) (p *plan, err error) {
	hash := xxh3.Hash128(fmt.Append(slices.Clip(stored), blank))
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.plans[hash]; p != nil {
		return p, nil
	}
	p = new(plan)
	if p.nodes, p.columns, err = parseSchema(schema); err != nil {
		return nil, err
	}
	for _, n := range p.nodes {
		_, isBlank := slices.BinarySearch(blank, n.column)
		n.Blank = isBlank && n.physical == format.Double
	}
	if p.Plan, err = c.Plan(&p.nodes[len(p.nodes)-1].Node); err != nil {
		return nil, err
	}
	for _, leaf := range p.Leaves {
		p.leaves = append(p.leaves, p.nodes[leaf.ID])
	}
	c.plans[hash] = p
	return p, nil
}
