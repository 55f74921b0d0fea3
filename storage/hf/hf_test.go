package hf_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/hf"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

var large = strings.Repeat("0123456789abcdefg", 40_000)

func open(t *testing.T, url string) storage.Backend {
	t.Helper()
	b, err := storage.Open(t.Context(), url)
	testutil.Must(t, err)
	hf.Hurry(b)
	return b
}

func read(t *testing.T, b storage.Backend, name string) (content, version string, err error) {
	f, err := b.Open(t.Context(), name)
	if err != nil {
		return "", "", err
	}
	defer f.Close()
	data := make([]byte, f.Size()+1)
	n, err := f.ReadAt(data, 0)
	if err != io.EOF { //nolint:errorlint // ReadAt returns it bare.
		return "", "", err
	}
	return string(data[:n]), f.(storage.Versioned).Version(), nil
}

func wantFile(t *testing.T, b storage.Backend, name, want string) (version string) {
	t.Helper()
	got, version, err := read(t, b, name)
	testutil.Must(t, err)
	testutil.Equal(t, got == want, true)
	return version
}

func TestABranchIsPinnedAndOtherRevisionsAreSpelledAsInPython(t *testing.T) {
	hub := hubtest.Start(t, "owner/model")
	first := hub.Push("main", map[string]string{"a": "first", "same": large})
	early := open(t, "hf://owner/model")
	for _, branch := range []string{"main", "refs/pr/3", "refs/convert/parquet", "feature/x"} {
		hub.Push(branch, map[string]string{"a": branch, "d/a": "below", "same": large})
	}
	wantFile(t, early, "a", "first")
	for url, want := range map[string]string{
		"hf://owner/model": "main", "hf://models/owner/model@" + first: "first", "hf://owner/model@refs/pr/3": "refs/pr/3",
		"hf://owner/model@refs%2Fpr%2F3/": "refs/pr/3", "hf://owner/model@refs/convert/parquet/d": "below", "hf://owner/model@feature%2Fx": "feature/x",
	} {
		wantFile(t, open(t, url), "a", want)
	}
	testutil.Equal(t, wantFile(t, open(t, "hf://owner/model"), "same", large), wantFile(t, early, "same", large))
	_, err := storage.Open(t.Context(), "hf://owner/model@v9")
	testutil.WantError(t, err, `no revision "v9"`)
	for _, url := range []string{"hf://", "hf://datasets", "hf://user:secret@owner/model", "hf://owner/model/../x", "hf://owner/model?token=secret"} {
		_, err := storage.Open(t.Context(), url)
		testutil.WantError(t, err, "not of the form")
		testutil.Equal(t, strings.Contains(err.Error(), "secret"), false)
	}
}

func TestListingsArePagedAndAgreeWithFiles(t *testing.T) {
	hub := hubtest.Start(t, "datasets/owner/name")
	files := map[string]string{".gitattributes": "", "d/e/empty": "", "d/e/large #1?%.bin": large, "d/e/small": "x", "d/z/a": ""}
	want := []storage.Entry{{Name: "e", IsDir: true}, {Name: "z", IsDir: true}}
	for i := range 8 {
		files[fmt.Sprint("d/", i)] = ""
		want = append(want[:i:i], append([]storage.Entry{{Name: fmt.Sprint(i)}}, want[i:]...)...)
	}
	hub.Push("main", files)
	listed, unlisted := open(t, "hf://datasets/owner/name"), open(t, "hf://datasets/owner/name")
	for dir, want := range map[string][]storage.Entry{".": {{Name: "d", IsDir: true}}, "d": want, "missing": nil} {
		got, err := listed.List(t.Context(), dir)
		testutil.Must(t, err)
		testutil.Equal(t, got, want)
	}
	_, err := listed.List(t.Context(), "d/e")
	testutil.Must(t, err)
	for _, name := range []string{"d/e/empty", "d/e/large #1?%.bin", "d/e/small"} {
		hub.CDN.Inject(proxy.Every(2, proxy.BreakOff(10)))
		testutil.Equal(t, wantFile(t, listed, name, files[name]), wantFile(t, unlisted, name, files[name]))
	}
	_, err = listed.Open(t.Context(), "d")
	testutil.WantIs(t, err, fs.ErrNotExist)
	testutil.WantIs(t, listed.Put(t.Context(), "a", nil), errors.ErrUnsupported)

	// Half a listing would be half of the data.
	hub.Front.Inject(proxy.Every(2, proxy.Answer(http.StatusNotFound, "")))
	_, err = unlisted.List(t.Context(), "d")
	testutil.WantError(t, err, "a page of the listing is missing")
	testutil.Equal(t, errors.Is(err, fs.ErrNotExist), false)
}

func TestALinkIsKeptUntilItExpires(t *testing.T) {
	hub := hubtest.Start(t, "owner/model")
	hub.Push("main", map[string]string{"a": large})
	t.Setenv("HF_TOKEN", hubtest.Token)
	f, err := open(t, "hf://owner/model").Open(t.Context(), "a")
	testutil.Must(t, err)
	for i := range int64(3) {
		for range 5 {
			p := make([]byte, 100)
			_, err := f.ReadAt(p, 500_000)
			testutil.Must(t, err)
			testutil.Equal(t, string(p), large[500_000:][:100])
		}
		testutil.Equal(t, hub.Resolves.Load(), i+1)
		hub.ExpireLinks()
	}
	hub.CDN.Inject(proxy.Answer(http.StatusNotFound, ""))
	_, err = f.ReadAt(make([]byte, 1), 500_000)
	testutil.WantError(t, err, "hf://owner/model/a", "404")
	testutil.Equal(t, errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "secret"), false)
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	hub := hubtest.Start(t, "owner/model")
	hub.Push("main", map[string]string{"small": "x", "large": large})
	hub.Gated.Store(true)
	for token, remedy := range map[string]string{"": "set HF_TOKEN", hubtest.OtherToken: "check that the token"} {
		t.Setenv("HF_TOKEN", token)
		_, _, err := read(t, open(t, "hf://owner/model"), "small")
		testutil.WantIs(t, err, fs.ErrPermission)
		testutil.WantError(t, err, "is gated: ask for access at "+hub.Front.URL+"/owner/model", remedy)
		_, missing := storage.Open(t.Context(), "hf://owner/other")
		testutil.WantError(t, missing, "missing or private", "hf://datasets/", remedy)
		testutil.Equal(t, strings.Contains(err.Error()+missing.Error(), "secret"), false)
	}
	t.Setenv("HF_TOKEN", "")
	hub.Private.Store(true)
	testutil.Must(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte(hubtest.Token+"\r\n"), 0o600))
	wantFile(t, open(t, "hf://owner/model"), "small", "x")
	wantFile(t, open(t, "hf://owner/model"), "large", large)
}

func TestFaultsPass(t *testing.T) {
	testutil.Slow(t)
	hub := hubtest.Start(t, "owner/model")
	files := map[string]string{"a": large, "b": large[1:], "c": large[2:], "d": "small", "e": ""}
	hub.Push("main", files)
	throttle := func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		w.Header().Set("RateLimit", `"resolvers";r=0;t=1`)
		w.WriteHeader(http.StatusTooManyRequests)
	}
	for _, fault := range []proxy.Fault{throttle, proxy.Answer(502, ""), proxy.Drop, proxy.BreakOff(20), proxy.Stall, proxy.StallInBody} {
		hub.Front.Inject(proxy.Pass)
		b := open(t, "hf://owner/model")
		hub.Front.Inject(proxy.Every(4, fault))
		hub.CDN.Inject(proxy.Every(4, fault))
		wantFile(t, b, "a", large)
		entries, err := b.List(t.Context(), ".")
		testutil.Must(t, err)
		testutil.Equal(t, len(entries), len(files))
		for name, content := range files {
			wantFile(t, b, name, content)
		}
	}
}
