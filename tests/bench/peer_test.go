package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// A peer is a Python process that runs trials on request, and is idle in between.
type peer struct {
	b        *testing.B
	requests *json.Encoder
	answers  *json.Decoder
	stderr   testutil.Buffer
}

// An outcome is what a trial has measured. Those of loaders have a rate.
type outcome struct {
	Seconds, Rate, MiB float64
}

// startPeer runs a script of the folder peers until the benchmark ends. It
// returns nil if the peers do not take part.
func startPeer(b *testing.B, environment, script string) *peer {
	root := os.Getenv("CAIRN_PEERS")
	if root == "" {
		return nil
	}
	cmd := exec.Command(filepath.Join(root, environment, "bin", "python"), filepath.Join("peers", script)) //nolint:noctx // It ends with its input.
	cmd.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	in, err := cmd.StdinPipe()
	testutil.Must(b, err)
	out, err := cmd.StdoutPipe()
	testutil.Must(b, err)
	p := &peer{b: b, requests: json.NewEncoder(in), answers: json.NewDecoder(out)}
	cmd.Stderr = &p.stderr
	testutil.Must(b, cmd.Start())
	b.Cleanup(func() {
		testutil.Must(b, in.Close())
		p.check(cmd.Wait())
	})
	return p
}

func (p *peer) run(trial ...string) (o outcome) {
	p.check(p.requests.Encode(trial))
	p.check(p.answers.Decode(&o))
	return o
}

func (p *peer) check(err error) {
	if err != nil {
		testutil.Must(p.b, fmt.Errorf("the peer has failed: %w\n%s", err, &p.stderr))
	}
}
