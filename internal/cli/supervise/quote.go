package supervise

import (
	"regexp"
	"strings"

	"github.com/cairn/cairn/internal/cli/inspect"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// quote joins words for display, so that a shell would take them as they are and
// a terminal does not act on them.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case plainWord.MatchString(word):
			quoted[i] = word
		case inspect.Escape(word, "") == word:
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		default:
			quoted[i] = "$'" + inspect.Escape(strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(word), "") + "'"
		}
	}
	return strings.Join(quoted, " ")
}
