package cuda_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"open": func([]string) error {
		_, err := cuda.Open(cuda.Options{})
		fmt.Println("unavailable:", errors.Is(err, cuda.ErrUnavailable), err)
		return nil
	}})
}

// A process keeps the first driver that it loads, so this needs a new one.
func TestUnusableDriver(t *testing.T) {
	dir := t.TempDir()
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "libcuda.so.1"), nil, 0o666))
	t.Setenv("LD_LIBRARY_PATH", dir)
	out, err := testutil.Child(t, "open").Output()
	testutil.Must(t, err)
	testutil.WantText(t, string(out), "unavailable: true cuda: no GPU is available: ")
}

func TestPerThreadStreamIsRefused(t *testing.T) {
	_, err := cuda.Open(cuda.Options{Options: device.Options{Stream: 2}})
	testutil.WantError(t, err, "CU_STREAM_PER_THREAD", "create a stream")
}

func TestChoiceOfGPU(t *testing.T) {
	type env = map[string]string
	for name, c := range map[string]struct {
		named   *int
		visible int
		env     env
		want    string
	}{
		"alone":                     {nil, 4, nil, "0 <nil>"},
		"by local rank":             {nil, 4, env{"LOCAL_RANK": "3"}, "3 <nil>"},
		"by name":                   {new(0), 4, env{"LOCAL_RANK": "3"}, "0 <nil>"},
		"shown only its own":        {nil, 1, env{"SLURM_LOCALID": "3"}, "0 <nil>"},
		"a pod with one":            {nil, 1, env{"JOB_COMPLETION_INDEX": "3"}, "0 <nil>"},
		"more ranks than GPUs":      {nil, 2, env{"LOCAL_RANK": "2"}, "local rank 2 has no GPU among the 2"},
		"ranks with no local ranks": {nil, 2, env{"RANK": "1", "WORLD_SIZE": "2"}, "LOCAL_RANK is not set; set it, or Options.GPU"},
		"a name too high":           {new(1), 1, nil, "Options.GPU is 1, but this process sees GPUs 0 to 0"},
		"a negative name":           {new(-1), 2, nil, "Options.GPU is -1"},
	} {
		t.Run(name, func(t *testing.T) {
			gpu, err := cuda.Choose(c.named, c.visible, func(name string) string { return c.env[name] })
			testutil.WantText(t, fmt.Sprint(gpu, " ", err), c.want)
		})
	}
}
