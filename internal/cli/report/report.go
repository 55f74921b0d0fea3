// Package report draws runs on one HTML page, which loads nothing. Its script only reads out curves and
// keeps a served page up to date.
package report

import (
	"bufio"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/settings"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.js
	script string
)

// colours is how many the page has for runs.
const colours = 8

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"class":    func(c inspect.Cause) string { return strings.ReplaceAll(string(c), " ", "-") },
	"clock":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"pen":      func(run int) string { return fmt.Sprintf("colour%d dash%d", run%colours, run/colours%3) },
	"percent":  func(f float64) string { return fmt.Sprintf("%.1f%%", 100*f) },
	"script":   func() template.JS { return template.JS(script) }, //nolint:gosec // It is a constant.
	"size":     func(n int64) string { return humanize.IBytes(uint64(n)) },
	"timeline": newTimeline,
	"visible":  func(text string) string { return inspect.Escape(text, "") },
}).Parse(pageText))

// A Page is one run, or several on shared axes.
type Page struct {
	Runs []*inspect.Overview
	// Fault tells of the runs that cannot be read.
	Fault error
	// Live has the page fetch itself again and again.
	Live bool
}

// drawn is what the template takes.
type drawn struct {
	Page
	Policy      string
	Charts      []chart
	Differences []difference
}

// Write writes a page.
func Write(w io.Writer, p Page) error {
	hash := sha256.Sum256([]byte(script))
	d := drawn{Page: p, Charts: newCharts(p.Runs), Differences: differences(p.Runs)}
	d.Policy = fmt.Sprintf("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-%s'", base64.StdEncoding.EncodeToString(hash[:]))
	if p.Live {
		d.Policy += "; connect-src 'self'"
	}
	buffered := bufio.NewWriter(w)
	if err := pageTemplate.Execute(buffered, d); err != nil {
		return err
	}
	return buffered.Flush()
}

// A difference is a setting with its value in each run.
type difference struct {
	Name   string
	Values []string
}

func differences(runs []*inspect.Overview) (found []difference) {
	compare := func(prefix string, of func(*inspect.Overview) settings.Values) {
		all := make(settings.Values)
		for _, run := range runs {
			maps.Copy(all, of(run))
		}
		for _, name := range slices.Sorted(maps.Keys(all)) {
			d := difference{Name: prefix + name}
			for _, run := range runs {
				text := settings.Text(nil)
				if value, set := of(run)[name]; set {
					text = settings.Text(&value)
				}
				d.Values = append(d.Values, text)
			}
			if slices.Min(d.Values) != slices.Max(d.Values) {
				found = append(found, d)
			}
		}
	}
	compare("", func(run *inspect.Overview) settings.Values { return run.Config })
	compare("build ", func(run *inspect.Overview) settings.Values { return run.Build })
	return found
}
