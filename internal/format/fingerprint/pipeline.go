// Package fingerprint is the description of a loader's pipeline that each stored state
// carries, and the rules by which a state fits a loader.
//
// A fingerprint has a line for each stage, from the data on. The lines of a stage's
// inputs come before its own, under the inputs' names if it has several:
//
//	web: data(samples=1000, content=6f1c0e2a9b3d4c57)
//	web: shuffle(seed=1, samples=1000)
//	books: data(shards=4, content=0b7e5a41c2d98f36)
//	mix(seed=2, web=0.75, books=0.25)
//	pack(length=2048, whole=false)
//
// The loader builds a [Pipeline] and stores its [Pipeline.Lines]. Whoever needs to know
// more than whether two fingerprints are equal gets the Pipeline back from [Parse].
package fingerprint

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"
)

// A Pipeline is a fingerprint as typed values, which must not be modified.
type Pipeline []Line

// A Line is a stage, and where in the pipeline it is.
type Line struct {
	// Prefix names the inputs that the stage is within, the outermost first, as in "web: 0: ".
	Prefix string
	Stage  Stage
}

const separator = ": "

// Within returns the pipeline as the named input of a stage.
func (p Pipeline) Within(name string) Pipeline {
	nested := make(Pipeline, len(p))
	for i, line := range p {
		nested[i] = Line{name + separator + line.Prefix, line.Stage}
	}
	return nested
}

// under returns the lines whose prefix starts with the given one, which it removes.
func (p Pipeline) under(prefix string) (inner Pipeline) {
	for _, line := range p {
		if rest, ok := strings.CutPrefix(line.Prefix, prefix); ok {
			inner = append(inner, Line{rest, line.Stage})
		}
	}
	return inner
}

// Lines returns the text that a state stores.
func (p Pipeline) Lines() (lines []string) {
	for _, line := range p {
		lines = append(lines, line.String())
	}
	return lines
}

func (l Line) String() string {
	format, fields := l.Stage.syntax()
	for i, field := range fields {
		fields[i] = reflect.ValueOf(field).Elem().Interface()
	}
	return l.Prefix + fmt.Sprintf(format, fields...)
}

// Label returns the line without the stage's parameters, as in "web: shuffle".
func (l Line) Label() string {
	format, _ := l.Stage.syntax()
	kind, _, _ := strings.Cut(format, "(")
	return l.Prefix + kind
}

// Parse is the inverse of [Pipeline.Lines]. A line that it cannot parse is an [Unknown].
func Parse(lines []string) Pipeline {
	p := make(Pipeline, len(lines))
	for i, text := range lines {
		p[i] = parseLine(text)
	}
	return p
}

// parseLine tries each separator in turn, since both names and parameters may hold more.
func parseLine(text string) Line {
	// A name may look like a stage. "zip(en): take(3)" is a Take, but would also scan as one Zip.
	if _, rest, ok := strings.Cut(text, ")"+separator); ok {
		line := parseLine(rest)
		if _, unknown := line.Stage.(*Unknown); !unknown {
			return Line{strings.TrimSuffix(text, rest) + line.Prefix, line.Stage}
		}
	}
	for rest, more := text, true; more; _, rest, more = strings.Cut(rest, separator) {
		for _, stage := range allStages() {
			if scan(stage, rest) {
				return Line{strings.TrimSuffix(text, rest), stage}
			}
		}
	}
	return Line{Stage: &Unknown{text}}
}

// scan sets the fields of a stage from text, and reports whether the stage then prints as that text.
func scan(stage Stage, text string) bool {
	format, fields := stage.syntax()
	match := patterns()[format].FindStringSubmatch(text)
	if match == nil {
		return false
	}
	for i, verb := range verbText.FindAllString(format, -1) {
		value := match[i+1]
		if parts, ok := fields[i].(*Parts); ok {
			*parts = parseParts(value)
		} else if s, ok := fields[i].(*string); ok && verb == "%s" {
			*s = value // Sscanf would stop at a space.
		} else if _, err := fmt.Sscanf(value, verb, fields[i]); err != nil {
			return false
		}
	}
	return Line{Stage: stage}.String() == text
}

var verbText = regexp.MustCompile(`%\d*[a-z]`)

// patterns returns, for the format of each stage, a regular expression with a group for each verb.
var patterns = sync.OnceValue(func() map[string]*regexp.Regexp {
	groups := strings.NewReplacer("%d", `(-?\d+)`, "%016x", `(\w+)`, "%t", `(\w+)`, "%v", `(\S+)`, "%q", `(".*")`, "%s", `(.*)`)
	all := make(map[string]*regexp.Regexp)
	for _, stage := range allStages() {
		format, _ := stage.syntax()
		all[format] = regexp.MustCompile(`(?s)^` + groups.Replace(regexp.QuoteMeta(format)) + `$`)
	}
	return all
})
