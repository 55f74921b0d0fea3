// Package report draws a run on one HTML page, which loads nothing and has no script.
package report

import (
	"bufio"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/cairn/cairn/internal/cli/inspect"
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"class":   func(c inspect.Cause) string { return strings.ReplaceAll(string(c), " ", "-") },
	"clock":   func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"percent": func(f float64) string { return fmt.Sprintf("%.1f%%", 100*f) },
	"size":    func(n int64) string { return humanize.IBytes(uint64(n)) },
	"visible": func(text string) string { return inspect.Escape(text, "") },
}).Parse(pageText))

type page struct {
	*inspect.Overview
	Timeline *timeline
	Charts   []curve
}

// Write writes the page of a run.
func Write(w io.Writer, s *inspect.Overview) error {
	p := page{Overview: s, Timeline: newTimeline(s)}
	var last int64
	for _, points := range s.Curves {
		last = max(last, points[len(points)-1].Step)
	}
	var resumes []int64
	for _, a := range s.Attempts {
		if a.From > 0 && a.From < last && a.Kept > 0 {
			resumes = append(resumes, a.From)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Curves)) {
		p.Charts = append(p.Charts, newCurve(name, s.Curves[name], last, resumes))
	}
	buffered := bufio.NewWriter(w)
	if err := pageTemplate.Execute(buffered, p); err != nil {
		return err
	}
	return buffered.Flush()
}
