package main

import (
	"encoding/binary"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// onHub returns a hub, and a function that runs a command in a new folder and returns all that it prints.
func onHub(t *testing.T, repo string) (*hubtest.Hub, func(succeeds bool, command ...string) string) {
	testutil.Slow(t)
	hub, dir := hubtest.Start(t, repo), t.TempDir()
	t.Setenv("CAIRN_CACHE_DIR", t.TempDir())
	return hub, func(succeeds bool, command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if (err == nil) != succeeds || strings.Contains(string(out), "secret") {
			t.Fatalf("%v: %v\n%s", command, err, out)
		}
		return string(out)
	}
}

func TestARunOutlivesAMoveOfItsBranch(t *testing.T) {
	const url, lines = "hf://datasets/owner/name", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n"
	hub, run := onHub(t, url[5:])
	hub.Push("main", map[string]string{"1.txt": lines})
	run(true, "reader", "-data", url, "-steps", "1")

	last := hub.Push("main", map[string]string{"1.txt": lines, "README.md": "Only this is new."})
	testutil.WantText(t, run(true, "reader", "-data", url, "-steps", "2"), "seen [a b c d]", last)
	testutil.WantText(t, run(true, "cairn", "dump", "run"), "reads "+url+"@"+last)

	for _, moved := range []map[string]string{{"1.txt": lines, "0.txt": "z\n"}, {"1.txt": strings.ToUpper(lines)}} {
		hub.Push("main", moved)
		testutil.WantText(t, run(false, "reader", "-data", url, "-steps", "3"), "read it from "+url+"@"+last, "cairn accept")
	}
	testutil.WantText(t, run(true, "reader", "-data", url+"@"+last, "-steps", "3"), "seen [a b c d e f]")
	run(true, "cairn", "accept", "run")
	testutil.WantText(t, run(true, "reader", "-data", url, "-steps", "4"), "seen [a b c d e f G H]")
}

func TestCommandsReadTheHubAndTheWeb(t *testing.T) {
	const header = `{"weight": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2]}}`
	hub, run := onHub(t, "owner/model")
	hub.Push("main", map[string]string{
		"1.safetensors":                string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "\x03\x07",
		"model.safetensors.index.json": `{"weight_map": {"weight": "1.safetensors"}}`,
		"d/train.jsonl":                `{"n": 1}` + "\n" + `{"n": 2}`, "d/test.jsonl": `{"n": 3}` + "\n" + `{"n": 4}`,
	})
	web := hub.Front.URL + "/owner/model/resolve/main/"
	for _, url := range []string{"hf://owner/model", "hf://owner/model/1.safetensors", web + "model.safetensors.index.json?sig=secret"} {
		testutil.WantText(t, run(true, "cairn", "dump", url, "--stats"), "weight", "max 7")
	}
	testutil.WantText(t, run(true, "cairn", "data", "cat", "hf://owner/model/d", "--split", "test"), `{"n":4}`)
	testutil.WantText(t, run(true, "cairn", "data", "cat", web+"d/{train,test}.jsonl?sig=secret"), `{"n":2}`, `{"n":4}`)
	testutil.WantText(t, run(false, "cairn", "data", "info", web+"d/*.jsonl?sig=secret"), "cannot list folders")
	testutil.WantText(t, run(false, "cairn", "dump", web+"2.safetensors?sig=secret"), "404")
	testutil.WantText(t, run(false, "cairn", "status", web+"?sig=secret"), "no listing")
}

func TestAReadOnlyStoreCannotHoldARun(t *testing.T) {
	hub, dir := hubtest.Start(t, "owner/model"), t.TempDir()
	hub.Push("main", map[string]string{"README.md": ""})
	start := func(store storage.Backend) error {
		run, err := cairn.Open(t.Context(), dir, cairn.Options{Storage: store, Logger: testutil.Quiet})
		if err != nil {
			return err
		}
		defer run.Close()
		run.Track("n", checkpoint.JSON(new(int)))
		data, err := loader.New(loader.FromSlice([]int{1}), loader.Options{})
		testutil.Must(t, err)
		defer data.Close()
		_, err = cairn.Start(t.Context(), run, data)
		return err
	}
	for _, url := range []string{"hf://owner/model/run", hub.CDN.URL} {
		store, err := storage.Open(t.Context(), url)
		testutil.Must(t, err)
		err = start(store)
		testutil.WantIs(t, err, errors.ErrUnsupported)
		testutil.WantError(t, err, url+" can only be read")
	}
	testutil.Must(t, start(nil))
}
