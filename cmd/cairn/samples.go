package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cairn/cairn/iterstate"
)

// A sampleList is the value of a flag that takes samples as dump prints them. It may be repeated.
type sampleList []iterstate.Sample

func (l *sampleList) String() string { return joinSamples(*l, ",") }
func (l *sampleList) Type() string   { return "sample" }

// firstSample matches up to the first id, because the name of a source may hold any character.
var firstSample = regexp.MustCompile(`^(?:(.+?):)??(\d+)(?:[,+\s]+|$)`)

func (l *sampleList) Set(text string) error {
	for rest := strings.TrimSpace(text); ; {
		m := firstSample.FindStringSubmatch(rest)
		if m == nil {
			return fmt.Errorf("%q is not a sample: give an id such as 4093, or a source and an id such as web:4093", rest)
		}
		id, err := strconv.ParseInt(m[2], 10, 64)
		if err != nil {
			return fmt.Errorf("no sample has an id as large as %s", m[2])
		}
		*l, rest = append(*l, iterstate.Sample{Source: m[1], ID: id}), rest[len(m[0]):]
		if rest == "" {
			return nil
		}
	}
}

func joinSamples(samples []iterstate.Sample, separator string) string {
	texts := make([]string, len(samples))
	for i, s := range samples {
		texts[i] = s.String()
	}
	return strings.Join(texts, separator)
}

// idsInOneSet returns the ids of samples that are all from one data set.
func (l *sampleList) idsInOneSet() (ids []int64, _ error) {
	for _, s := range *l {
		if first := (*l)[0]; s.Source != first.Source {
			return nil, fmt.Errorf("%v and %v are from different parts, but PATH is one data set: ask for the samples of each part in turn", first, s)
		}
		ids = append(ids, s.ID)
	}
	return ids, nil
}
