package dataset_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/hf"
	_ "github.com/cairn/cairn/storage/httpfs"
)

// signedServer serves each file only with its own signature, as a bucket does.
func signedServer(t *testing.T, f files) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.URL.Path[1:]
		if name == "download" {
			name = r.URL.Query().Get("id")
		}
		content, ok := f[name]
		if sig := r.URL.Query().Get("sig"); !ok || sig != "secret" && sig != "secret-"+name {
			http.Error(w, r.URL.String(), http.StatusForbidden)
			return
		}
		http.ServeContent(w, r, "", time.Unix(1e9, 0), strings.NewReader(content))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestEveryFormatIsTheSameAtAnyURL(t *testing.T) {
	shards, all := inShards(4, 3, 5, 2)
	hub := hubtest.Start(t, "datasets/owner/name")
	for _, f := range everyFormat() {
		t.Run(f.name, func(t *testing.T) {
			written := f.write(shards...)
			local, err := f.open(t.Context(), "d", written.inMemory(t))
			testutil.Must(t, err)
			defer local.Close()

			storage.Register("mem", func(context.Context, string) (storage.Backend, error) { return newBucket(t, written), nil })
			hub.Push("main", written)
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(written)), func(name string) bool { return path.Ext(name) == ".idx" })
			list := "{" + strings.Join(names, ",") + "}"
			if written["d/index.json"] != "" {
				list = "d/"
			}
			for _, url := range []string{"mem://bucket/d", "mem://bucket/" + list, "hf://datasets/owner/name/d/", "hf://datasets/owner/name@main/?", signedServer(t, written) + "/" + list + "?sig=secret"} {
				opts := dataset.Options{CacheDir: t.TempDir(), Logger: testutil.Quiet}
				remote, err := f.open(t.Context(), url, opts)
				testutil.Must(t, err)
				got, err := drain(t.Context(), remote.Source)
				testutil.Must(t, errors.Join(err, remote.Close()))
				testutil.Equal(t, got, all)
				testutil.Equal(t, remote.fingerprint, local.fingerprint)
			}
		})
	}
}

func TestFilesHaveTheSamePathsAndSplitsAtAURL(t *testing.T) {
	written := files{"train/cat/1.jpg": "a", "train/dog/2.jpg": "b", "test/dog/3.jpg": "c", "README.md": "d"}
	hubtest.Start(t, "datasets/owner/name").Push("main", written)
	dir := t.TempDir()
	written.writeTo(t, afero.NewOsFs(), dir)
	for _, within := range []string{"", "/", "/*/*/*.jpg", "/train"} {
		var fingerprints []string
		for _, top := range []string{dir, "hf://datasets/owner/name"} {
			s, err := dataset.Files(t.Context(), top+within, dataset.FileOptions{Options: dataset.Options{Split: "train", Logger: testutil.Quiet}})
			testutil.Must(t, err)
			testutil.Equal(t, s.Files(), []string{top + "/train/cat/1.jpg", top + "/train/dog/2.jpg"})
			fingerprints = append(fingerprints, s.Fingerprint())
			testutil.Must(t, s.Close())
		}
		testutil.Equal(t, fingerprints[1], fingerprints[0])
	}
}

func TestSignedLinksStayApartAndSecret(t *testing.T) {
	// The files have the same size, time and start.
	start := strings.Repeat("0\n", 50_000)
	url := signedServer(t, files{"a.txt": start + "a\n", "b.txt": start + "b\n", "m.bin": encode[uint16](1, 2, 3), "m.idx": megatronOf([]int32{3}, 0, 1)})
	log, cache := new(testutil.Buffer), t.TempDir()
	opts := dataset.Options{CacheDir: cache, Logger: log.Warnings()}
	for _, links := range [][]string{{"/a.txt?sig=secret-a.txt", "/b.txt?sig=secret-b.txt"}, {"/download?id=a.txt&sig=secret", "/download?id=b.txt&sig=secret"}} {
		opts.More = []string{url + links[1]}
		s, err := dataset.Lines(t.Context(), url+links[0], dataset.LineOptions{Options: opts})
		testutil.Must(t, err)
		got := make([]string, 2)
		testutil.Must(t, s.GetBatch(t.Context(), []int64{50_000, 100_001}, got))
		testutil.Equal(t, got, []string{"a", "b"})
		fmt.Fprint(log, s.Files(), s.Close())
	}
	opts.More = nil
	for _, link := range []string{"/m.bin?sig=secret-m.bin", "/m?sig=secret"} {
		s, err := dataset.Tokens(url+link, dataset.TokenOptions{SeqLen: 2, Options: opts})
		testutil.Must(t, err)
		testutil.Must(t, s.Close())
	}

	for pattern, want := range map[string]string{
		"/*.txt?sig=secret":        "is a glob, but its store cannot list folders",
		"/?sig=secret":             "name its files",
		"/{a,c}.txt?sig=secret":    "/c.txt",
		"/{a,a}.txt?sig=secret":    "named twice",
		"/{9..1}.txt?sig=secret":   "must rise",
		"/a.txt?sig=secret-lapsed": "signature has expired",
	} {
		_, err := dataset.Lines(t.Context(), url+pattern, dataset.LineOptions{Options: opts})
		testutil.WantError(t, err, want)
		fmt.Fprint(log, err)
	}
	if shown := fmt.Sprint(log, testutil.Tree(t, cache)); strings.Contains(shown, "secret") || strings.Contains(log.String(), "<0>") {
		t.Error(log)
	}
}

func TestAURLStandsAlone(t *testing.T) {
	open := func(pattern string, opts dataset.Options) error {
		_, err := dataset.Lines(t.Context(), pattern, dataset.LineOptions{Options: opts})
		return err
	}
	hubtest.Start(t, "datasets/owner/name").Push("main", files{"a.txt": "1"})
	testutil.WantIs(t, open("hf://datasets/owner/name/b*", dataset.Options{}), fs.ErrNotExist)
	testutil.WantError(t, open("hf://datasets/owner/name", dataset.Options{More: []string{"a.txt"}}), "all be local, or all be URLs")
	testutil.WantError(t, open("hf://datasets/owner/name", files{}.inMemory(t)), "leave out Options.Storage")
	testutil.WantError(t, open("ftp://127.0.0.1/a", dataset.Options{}), "no back end")
}
