package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{
		"tensors": smallTensorsMain, "tier": tierMain, "remote": remoteMain, "job": childMain(job.train), "reading": childMain(reading.measure),
	})
}

// childMain returns the program that [launchChild] starts.
func childMain[T job | reading](measure func(T) (outcome, error)) func([]string) error {
	return func(args []string) error {
		var j T
		if err := json.Unmarshal([]byte(args[0]), &j); err != nil {
			return err
		}
		o, err := measure(j)
		return errors.Join(err, json.NewEncoder(os.Stdout).Encode(o))
	}
}

// launch runs a job in a new process, whose memory is all the job's own.
func launch(b *testing.B, j job) outcome { return launchChild(b, "job", j) }

func launchChild[T job | reading | smallTensors | remoteJob](b *testing.B, name string, j T) (o outcome) {
	if _, err := peakMemory(); err != nil {
		b.Skip(err)
	}
	arg, err := json.Marshal(j)
	testutil.Must(b, err)
	cmd := testutil.Child(b, name, string(arg))
	cmd.Dir, cmd.Stderr = b.TempDir(), os.Stderr
	defer os.RemoveAll(cmd.Dir)
	out, err := cmd.Output()
	testutil.Must(b, errors.Join(err, json.Unmarshal(out, &o)))
	return o
}

// peakMemory returns the most MiB that the process has held. That counts its page
// tables, but not the files that it has mapped now, which are in the page cache anyway.
func peakMemory() (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
	kiB := make(map[string]float64)
	for line := range strings.Lines(string(status)) {
		var key string
		var value float64
		if _, err := fmt.Sscan(line, &key, &value); err == nil {
			kiB[key] = value
		}
	}
	return (kiB["VmHWM:"] - kiB["RssFile:"] + kiB["VmPTE:"]) / 1024, err
}
