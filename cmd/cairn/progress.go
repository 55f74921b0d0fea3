package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// quickWork is how long work may take without a bar.
const quickWork = 500 * time.Millisecond

// A progress is a bar on stderr. It is nil, and draws nothing, unless stderr is a terminal. Its
// calls must not overlap.
type progress struct {
	options []progressbar.Option
	bar     *progressbar.ProgressBar // nil until it is needed
}

func newProgress(cmd *cobra.Command, doing string, inBytes bool) *progress {
	f := cmd.ErrOrStderr()
	if !isTerminal(f) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &progress{options: []progressbar.Option{
		progressbar.OptionSetWriter(lateWriter{f, time.Now().Add(quickWork)}), progressbar.OptionSetDescription(doing), progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(inBytes), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100 * time.Millisecond), progressbar.OptionClearOnFinish(),
	}}
}

// A lateWriter drops what is written before a time. That hides the bar for quick work,
// while the bar still counts from the start and so shows the right rate.
type lateWriter struct {
	w    io.Writer
	from time.Time
}

func (l lateWriter) Write(p []byte) (int, error) {
	if time.Now().Before(l.from) {
		return len(p), nil
	}
	return l.w.Write(p)
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (p *progress) set(done, total int64) {
	if p == nil || total <= 0 {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total, p.options...)
	}
	_ = p.bar.Set64(min(done, total))
}

// orNil returns set, or nil if there is no bar to draw.
func (p *progress) orNil() func(done, total int64) {
	if p == nil {
		return nil
	}
	return p.set
}

// end removes the bar.
func (p *progress) end() {
	if p != nil && p.bar != nil {
		_ = p.bar.Clear()
	}
}
