package supervise

import (
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestQuotedWordsAreSafeToShowAndToPaste(t *testing.T) {
	testutil.Equal(t, quote("./train", "", "$(date)", "it's", "\x1b[2J'\\n\n"), `./train '' '$(date)' 'it'\''s' $'\x1b[2J\'\\n\n'`)
}
