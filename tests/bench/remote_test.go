package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/emulator"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/s3"
)

// startDistantStore returns the URL of a bucket of MinIO's behind a slow link, and that link's endpoint.
func startDistantStore(b *testing.B) (url, endpoint string) {
	for _, program := range []string{"minio", "rclone"} {
		if _, err := exec.LookPath(program); err != nil {
			b.Skip(err)
		}
	}
	store := emulator.MinIO(b)
	return store.URL, store.Proxy(b, proxy.Link{Delay: 30 * time.Millisecond, ConnectionRate: 100e6}).URL
}

// ramFolder keeps the disk's speed out of rclone's times, since cairn's tensors are in memory.
func ramFolder(b *testing.B) string {
	dir, err := os.MkdirTemp("/dev/shm", "cairn-bench")
	if err != nil {
		b.Skip(err)
	}
	b.Cleanup(func() { testutil.Must(b, os.RemoveAll(dir)) })
	return dir
}

// rclone copies a folder with every check turned off that it can do without.
func rclone(b *testing.B, endpoint, from, to, flags string) float64 {
	remote := func(location string) string { return strings.Replace(location, "s3://", ":s3:", 1) }
	cmd := exec.CommandContext(b.Context(), "rclone", append([]string{
		"copy", remote(from), remote(to), "--config=", "--s3-provider=Minio", "--s3-env-auth", "--s3-endpoint=" + endpoint,
		"--transfers=4", "--no-check-dest", "--ignore-checksum", "--inplace", "--fast-list", "--use-server-modtime",
		"--s3-disable-checksum", "--s3-no-check-bucket", "--s3-no-head", "--s3-use-unsigned-payload=true",
	}, strings.Fields(flags)...)...)
	cmd.Stderr = os.Stderr
	return seconds(b, cmd.Run)
}

// BenchmarkRemoteSave stores 1 GiB in a distant bucket. rclone uploads the files of the same checkpoint.
func BenchmarkRemoteSave(b *testing.B) {
	url, endpoint := startDistantStore(b)
	m, c, files := newModel(gibibyte), contest{b: b}, ramFolder(b)
	testutil.Must(b, openStore(b, files, checkpoint.Options{}).Save(b.Context(), 1, m.state()))
	bucket, err := storage.Open(b.Context(), url)
	testutil.Must(b, err)
	enter := func(name string, trial func(to string) float64) *entrant {
		return c.enter(name, func() float64 {
			defer func() { testutil.Must(b, bucket.DeleteAll(b.Context(), "run")) }()
			return trial(url + "/run")
		})
	}
	own := enter("cairn", func(to string) float64 {
		store := openStore(b, to, checkpoint.Options{})
		_, err := store.Begin(b.Context()) // A run does that before its first step.
		testutil.Must(b, err)
		return seconds(b, func() error { return store.Save(b.Context(), 1, m.state()) })
	})
	var rivals []*entrant
	for _, s := range []struct{ streams, mib int }{{4, 16}, {8, 8}, {8, 32}} {
		flags := fmt.Sprintf("--s3-upload-concurrency=%d --multi-thread-streams=%[1]d --s3-chunk-size=%dM", s.streams, s.mib)
		rivals = append(rivals, enter(fmt.Sprintf("rclone-%dx%dM", s.streams, s.mib), func(to string) float64 { return rclone(b, endpoint, files, to, flags) }))
	}
	c.hold("s")
	c.compare(own, rivals...)
}

// BenchmarkRemoteLoad restores 1 GiB from a distant bucket. rclone downloads the same files.
func BenchmarkRemoteLoad(b *testing.B) {
	url, endpoint := startDistantStore(b)
	m, c, files := newModel(gibibyte), contest{b: b}, filepath.Join(ramFolder(b), "run")
	testutil.Must(b, openStore(b, url, checkpoint.Options{}).Save(b.Context(), 1, m.state()))
	own := c.enter("cairn", func() float64 {
		return seconds(b, func() error {
			_, err := openStore(b, url, checkpoint.Options{}).Load(b.Context(), m.state())
			return err
		})
	})
	var rivals []*entrant
	for _, s := range []struct{ streams, mib int }{{4, 64}, {8, 32}, {16, 16}} {
		flags := fmt.Sprintf("--multi-thread-streams=%d --multi-thread-chunk-size=%dM --multi-thread-write-buffer-size=1M --s3-no-head-object", s.streams, s.mib)
		rivals = append(rivals, c.enter(fmt.Sprintf("rclone-%dx%dM", s.streams, s.mib), func() float64 {
			defer func() { testutil.Must(b, os.RemoveAll(files)) }()
			return rclone(b, endpoint, url, files, flags)
		}))
	}
	c.hold("s")
	c.compare(own, rivals...)
}

// A remoteJob saves or loads layers that all map one file, so that they take no memory of their own.
type remoteJob struct {
	URL, File string
	Layers    int
	Load      bool
}

const layerSize = 16 << 20

func (j remoteJob) run(ctx context.Context) error {
	f, err := os.OpenFile(j.File, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	tensors := checkpoint.Tensors{}
	for i := range j.Layers {
		layer, err := syscall.Mmap(int(f.Fd()), 0, layerSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		if err != nil {
			return err
		}
		tensors[fmt.Sprint("layer", i)] = checkpoint.TensorOf(layer)
	}
	backend, err := storage.Open(ctx, j.URL)
	if err != nil {
		return err
	}
	store, err := checkpoint.Open(ctx, backend, checkpoint.Options{})
	if err != nil {
		return err
	}
	if !j.Load {
		return store.Save(ctx, 1, checkpoint.State{"model": tensors})
	}
	_, err = store.Load(ctx, checkpoint.State{"model": tensors})
	return err
}

func remoteMain(args []string) (err error) {
	var j remoteJob
	if err := json.Unmarshal([]byte(args[0]), &j); err != nil {
		return err
	}
	var o outcome
	if err := j.run(context.Background()); err != nil {
		return err
	}
	o.MiB, err = peakMemory()
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(o))
}

// BenchmarkRemoteMemory reports the peak memory of new processes that save and load 1 and 10 GiB.
func BenchmarkRemoteMemory(b *testing.B) {
	for _, size := range []int{1, 10} {
		b.Run(fmt.Sprint(size, "GiB"), func(b *testing.B) {
			url, _ := startDistantStore(b)
			file := filepath.Join(b.TempDir(), "layer")
			testutil.Must(b, newModel(1).writeAndSync(file))
			bucket, err := storage.Open(b.Context(), url)
			testutil.Must(b, err)
			for b.Loop() {
				b.ReportMetric(launchChild(b, "remote", remoteJob{url + "/run", file, size * gibibyte, false}).MiB, "MiB-save")
				b.ReportMetric(launchChild(b, "remote", remoteJob{url + "/run", file, size * gibibyte, true}).MiB, "MiB-load")
				testutil.Must(b, bucket.DeleteAll(b.Context(), "run"))
			}
		})
	}
}
