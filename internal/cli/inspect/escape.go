package inspect

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape spells out the characters of a user's text that have no shape, apart from
// those allowed. Some command a terminal, and some reorder the text around them.
func Escape(text, allowed string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(allowed, r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
