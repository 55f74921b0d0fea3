//go:build integration

package dataset_test

import (
	"io"
	"strings"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/storage/s3"
)

func TestIntegrationDataOnS3(t *testing.T) {
	bucket, err := s3.Open(t.Context(), s3test.Start(t), s3.Options{})
	testutil.Must(t, err)
	put := func(prefix string, all files) {
		for name, content := range all {
			testutil.Must(t, bucket.Put(t.Context(), prefix+name, func(w io.Writer) error {
				_, err := io.WriteString(w, content)
				return err
			}))
		}
	}
	opts := dataset.Options{Storage: bucket, CacheDir: t.TempDir()}

	shards, all := inShards(4, 1, 6)
	for _, f := range everyFormat() {
		t.Run(f.name, func(t *testing.T) {
			put(f.name+" é/", f.write(shards...))
			s, err := f.open(t.Context(), bucket.String()+"/"+f.name+" é/d", dataset.Options{CacheDir: opts.CacheDir})
			testutil.Must(t, err)
			defer s.Close()
			resumeAtEveryPosition(t, s.Source, strings.Contains(f.name, " in "), all)

			local, err := f.open(t.Context(), "d", f.write(shards...).inMemory(t))
			testutil.Must(t, err)
			defer local.Close()
			testutil.Equal(t, s.fingerprint, local.fingerprint)
		})
	}

	t.Run("a large object that is replaced", func(t *testing.T) {
		text := strings.Repeat(strings.Repeat("x", 63)+"\n", 3<<16)
		opts, indexed := opts, 0
		opts.CacheBytes, opts.Progress = 4<<20, func(done, total int64) { indexed += int(done / total) }
		open := func(lines int64) *dataset.Set[string] {
			s, err := dataset.Lines(t.Context(), "large/*.txt", dataset.LineOptions{Options: opts})
			testutil.Must(t, err)
			t.Cleanup(func() { testutil.Must(t, s.Close()) })
			testutil.Equal(t, s.Len(), lines)
			return s
		}
		put("large/", files{"a.txt": text})
		open(3 << 16)
		s := open(3 << 16)
		testutil.Equal(t, indexed, 1)
		line, err := s.Get(t.Context(), 1<<17)
		testutil.Must(t, err)
		testutil.Equal(t, line, text[:63])

		put("large/", files{"a.txt": text[:70_003] + "\n" + text[70_004:]})
		for i := int64(0); i < s.Len() && err == nil; i += 1000 { // The cache has a third of the old file.
			_, err = s.Get(t.Context(), i)
		}
		testutil.WantError(t, err, "large/a.txt", "replaced")
		open(3<<16 + 1)
	})
}
