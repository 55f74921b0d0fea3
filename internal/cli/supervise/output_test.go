package supervise

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestALogMarksWhatItCouldNotKeep(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "launches")
	testutil.Must(t, os.WriteFile(obstacle, nil, 0o666))
	var warnings strings.Builder
	log := logFile{warnings: &warnings, limit: 1 << 20}
	log.switchTo(filepath.Join(obstacle, "1.log"))
	defer log.close()
	for range 2 {
		_, err := fmt.Fprintln(&log, "lost")
		testutil.Must(t, err)
	}
	testutil.Must(t, os.Remove(obstacle))
	fmt.Fprintln(&log, "kept")

	text, err := os.ReadFile(filepath.Join(obstacle, "1.log"))
	testutil.Must(t, err)
	testutil.Equal(t, string(text), "\ncairn: 10 bytes of output could not be written here\nkept\n")
	testutil.Equal(t, strings.Count(warnings.String(), "\n"), 1)
}

func TestARelayKeepsLinesWholeAndOutwaitsNoWriter(t *testing.T) {
	if testing.Short() {
		t.Skip("waits twice for the pipe to drain")
	}
	emitted := make(chan string, 3)
	r, pipe, err := startRelay(true, func(text []byte) { emitted <- string(labelled("> ", text)) })
	testutil.Must(t, err)
	defer pipe.Close()

	fmt.Fprint(pipe, "one\ntwo\nthr")
	testutil.Equal(t, <-emitted, "> one\n> two\n")
	fmt.Fprint(pipe, "ee")
	finishRelays([]*relay{r})
	testutil.Equal(t, <-emitted, "> three\n")
}
