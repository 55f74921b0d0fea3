//go:build integration

package e2e_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/server"
	"github.com/cairn/cairn/storage"
)

func TestIntegrationAMountedBucketIsRefusedAtOpen(t *testing.T) {
	source, mount := t.TempDir(), t.TempDir()
	testutil.Must(t, os.Mkdir(filepath.Join(source, "runs"), 0o700))
	t.Cleanup(func() { _ = exec.Command("fusermount3", "-u", "-z", mount).Run() })
	server.Start(t, exec.Command("rclone", "mount", source, mount, "--config=", "--vfs-cache-mode=writes", "--cache-dir=cache"), func(context.Context) error {
		_, err := os.Stat(filepath.Join(mount, "runs"))
		return err
	})
	store, err := storage.Dir(filepath.Join(mount, "runs", "a"))
	testutil.Must(t, err)
	for dir, opts := range map[string]cairn.Options{t.TempDir(): {Storage: store}, filepath.Join(mount, "runs", "b"): {}} {
		opts.Logger = testutil.Quiet
		_, err = cairn.Open(t.Context(), dir, opts)
		testutil.WantError(t, err, "no hard links", "the bucket's URL")
		testutil.WantIs(t, err, errors.ErrUnsupported)
	}
}
