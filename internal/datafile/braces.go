package datafile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxExpansions keeps a mistyped range from exhausting memory.
const maxExpansions = 1 << 20

var (
	braces      = regexp.MustCompile(`\{([^{}]*(?:,|\.\.)[^{}]*)\}`)
	numberRange = regexp.MustCompile(`^(\d{1,18})\.\.(\d{1,18})$`)
)

// expandBraces returns a pattern for each choice among the lists, {a,b}, and the
// ranges, {08..11}, of a pattern. They do not nest.
func expandBraces(pattern string) ([]string, error) {
	expanded, end := []string{""}, 0
	for _, at := range braces.FindAllStringSubmatchIndex(pattern, -1) {
		choices, err := choicesOf(pattern[at[2]:at[3]])
		if err == nil && len(choices)*len(expanded) > maxExpansions {
			err = fmt.Errorf("it stands for more than %d paths", maxExpansions)
		}
		if err != nil {
			return nil, err
		}
		var longer []string
		for _, prefix := range expanded {
			for _, choice := range choices {
				longer = append(longer, prefix+pattern[end:at[0]]+choice)
			}
		}
		expanded, end = longer, at[1]
	}
	for i := range expanded {
		expanded[i] += pattern[end:]
	}
	return expanded, nil
}

func choicesOf(list string) (choices []string, err error) {
	if strings.Contains(list, ",") {
		return strings.Split(list, ","), nil
	}
	bounds := numberRange.FindStringSubmatch(list)
	if bounds == nil {
		return nil, fmt.Errorf("{%s} is not a range of numbers", list)
	}
	first, _ := strconv.ParseInt(bounds[1], 10, 64)
	last, _ := strconv.ParseInt(bounds[2], 10, 64)
	if last < first || last-first >= maxExpansions {
		return nil, fmt.Errorf("the range {%s} must rise, by less than %d", list, maxExpansions)
	}
	width := 0
	if len(bounds[1]) > 1 && bounds[1][0] == '0' {
		width = max(len(bounds[1]), len(bounds[2]))
	}
	for n := first; n <= last; n++ {
		choices = append(choices, fmt.Sprintf("%0*d", width, n))
	}
	return choices, nil
}
