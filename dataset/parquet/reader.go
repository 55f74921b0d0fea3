package parquet

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"reflect"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/dataset/parquet/internal/page"
)

// readRows returns the function that reads a file's rows as samples.
func readRows[T any](f *file) shard.ReadFunc[T] {
	return func(ctx context.Context, ids []int64, firstID int64, out []T) error {
		for len(ids) > 0 {
			g := f.groupOf(ids[0] - firstID)
			start := firstID + g.first
			rows := make([]int64, shard.CountLeading(ids, start, start+g.rows))
			for i := range rows {
				rows[i] = ids[i] - start
			}
			if err := readGroup(ctx, f, g, rows, out); err != nil {
				return err
			}
			ids, out = ids[len(rows):], out[len(rows):]
		}
		return nil
	}
}

// readGroup sets the start of out to some rows of one row group.
func readGroup[T any](ctx context.Context, f *file, g *rowGroup, rows []int64, out []T) error {
	r, err := f.newReader(ctx, g, len(rows))
	for i, row := range rows {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			clear(out[i : i+1])
			err = r.read(ctx, rows[i:], reflect.ValueOf(&out[i]).Elem())
		}
		if err != nil {
			return fmt.Errorf("%s: row %d: %w", f.Name, g.first+row, err)
		}
	}
	return nil
}

// A reader reads rows of one row group. It keeps the current page of each column, even if the cache
// drops that page. It is not safe for concurrent use.
type reader struct {
	file    *file
	cursors []cursor
	row     row
}

// A cursor is a position in a chunk.
type cursor struct {
	*chunk
	file   *file
	number int // of the leaf in the plan

	at   int // the number of the current page
	page *page.Page
	dict *page.Page // the dictionary, once a page has needed it
}

func (f *file) newReader(ctx context.Context, g *rowGroup, samples int) (*reader, error) {
	l, err := f.layoutOf(ctx, g, samples)
	if err != nil {
		return nil, err
	}
	r := &reader{f, make([]cursor, len(l.chunks)), row{nodes: f.plan.nodes, runs: make([]columnRun, len(l.chunks))}}
	for i := range l.chunks {
		r.cursors[i] = cursor{chunk: &l.chunks[i], file: f, number: i}
	}
	return r, nil
}

// read sets v, which is zero, to row rows[0]. The other rows are those that the caller will read next.
func (r *reader) read(ctx context.Context, rows []int64, v reflect.Value) error {
	room := min(r.file.limit, math.MaxUint32)
	for i := range r.cursors {
		c := &r.cursors[i]
		size, err := c.read(ctx, rows, &r.row.runs[i], room)
		room -= size
		if err == nil && room < 0 {
			err = columnar.TooLarge("the row", r.file.limit)
		}
		if err != nil {
			return c.leaf.Annotate(err)
		}
	}
	if err := r.file.plan.Decode(&r.row, 0, v); err != nil {
		return err
	}
	for i := range r.row.runs {
		if len(r.row.runs[i].Definition) > 0 {
			return r.cursors[i].leaf.Annotate(errLevels)
		}
	}
	return nil
}

// read sets s to the entries of row rows[0], and returns their size. It stops early once the size is
// above room.
func (c *cursor) read(ctx context.Context, rows []int64, s *columnRun, room int64) (size int64, err error) {
	if c.page == nil || !c.pages[c.at].begins(rows[0]) {
		if err := c.seekPage(ctx, c.pageOf(rows[0]), rows); err != nil {
			return 0, err
		}
	}
	row := rows[0] - c.pages[c.at].first
	*s = c.between(c.page.Start(row), c.page.Start(row+1))
	if row+1 < c.page.Rows() || !c.lastRowContinues() {
		return s.size(), nil
	}
	return c.join(ctx, rows[1:], s, room)
}

// join completes a row that continues in the pages after the current page.
func (c *cursor) join(ctx context.Context, next []int64, s *columnRun, room int64) (size int64, err error) {
	piece := *s
	*s = columnRun{values: page.NewValues(0, c.leaf.Width)}
	for last := false; ; last = c.page.Rows() > 0 || !c.lastRowContinues() {
		size += piece.size()
		if size > room {
			return size, nil
		}
		s.add(&piece)
		if last {
			return size, nil
		}
		if err := c.seekPage(ctx, c.at+1, next); err != nil {
			return 0, err
		}
		piece = c.between(page.Position{}, c.page.Start(0))
	}
}

// lastRowContinues reports whether the row at the end of the page goes on in the next.
func (c *cursor) lastRowContinues() bool { return c.at+1 < len(c.pages) && c.pages[c.at+1].continues }

func (c *cursor) between(from, to page.Position) columnRun {
	p := c.page
	s := columnRun{values: p.Values, next: int(from.Value), end: int(to.Value)}
	s.Definition = p.Definition[from.Entry:to.Entry]
	if p.Repetition != nil {
		s.Repetition = p.Repetition[from.Entry:to.Entry]
	}
	if p.Indexes != nil {
		s.values, s.indexes = c.dict.Values, p.Indexes
	}
	return s
}

// seekPage makes page n the current page. rows are those that will be read next.
func (c *cursor) seekPage(ctx context.Context, n int, rows []int64) error {
	location, samples := &c.pages[n], 0
	for samples < len(rows) && location.begins(rows[samples]) {
		samples++
	}
	p, err := c.load(ctx, location.extent, samples)
	if err != nil {
		return err
	}
	if p.Rows() != location.rows || (p.Start(0).Entry > 0) != location.continues {
		return columnar.Damaged("the page at offset %d does not hold the %d rows that it should", location.offset, location.rows)
	}
	if p.Indexes != nil && c.dict == nil && c.dictionary.size > 0 {
		if c.dict, err = c.load(ctx, c.dictionary, len(rows)); err != nil {
			return err
		}
	}
	if p.Indexes != nil && (c.dict == nil || int(p.MaxIndex) >= c.dict.Values.Len()) {
		return columnar.Damaged("the page at offset %d has a value that its dictionary lacks", location.offset)
	}
	c.at, c.page = n, p
	return nil
}

func (c *cursor) load(ctx context.Context, at extent, samples int) (*page.Page, error) {
	slot := 2 * c.number
	if at == c.dictionary {
		slot++
	}
	return c.file.cache.page(ctx, c.file.address+at.offset, slot, samples, func() (*page.Page, error) {
		p, err := c.file.readPage(ctx, c.chunk, at)
		if err != nil {
			return nil, fmt.Errorf("the page at offset %d: %w", at.offset, err)
		}
		return p, nil
	})
}
