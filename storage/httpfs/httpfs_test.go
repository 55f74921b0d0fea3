package httpfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/httpfs"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("CAIRN_CACHE_DIR", os.DevNull)
	testutil.Main(m, nil)
}

const size = 1 << 20

func content(edition int64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(edition)}).Read(data)
	return data
}

// A style is how a kind of server sends an edition of a file.
type style func(w http.ResponseWriter, r *http.Request, edition int64, data []byte)

func withETag(w http.ResponseWriter, r *http.Request, edition int64, data []byte) {
	w.Header().Set("ETag", fmt.Sprintf(`"%d"`, edition))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

var styles = map[string]style{
	"an ETag": withETag,
	"a time and a weak ETag": func(w http.ResponseWriter, r *http.Request, edition int64, data []byte) {
		w.Header().Set("ETag", `W/"same"`)
		http.ServeContent(w, r, "", time.Unix(1e9+edition, 0), bytes.NewReader(data))
	},
	"no validator": func(w http.ResponseWriter, r *http.Request, _ int64, data []byte) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	},
	"no ranges": func(w http.ResponseWriter, r *http.Request, edition int64, data []byte) {
		r.Header.Del("Range")
		withETag(w, r, edition, data)
	},
	"ranges only from the start": func(w http.ResponseWriter, r *http.Request, edition int64, data []byte) {
		if !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
			r.Header.Del("Range")
		}
		withETag(w, r, edition, data)
	},
	"no length": func(w http.ResponseWriter, _ *http.Request, edition int64, data []byte) {
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, edition))
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(data)
	},
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func open(t *testing.T, url, name string) (storage.File, error) {
	b, err := storage.Open(t.Context(), url)
	if err != nil {
		return nil, err
	}
	httpfs.Hurry(b)
	f, err := b.Open(t.Context(), name)
	if err == nil {
		t.Cleanup(func() { _ = f.Close() })
	}
	return f, err
}

func mustOpen(t *testing.T, url, name string) storage.File {
	t.Helper()
	f, err := open(t, url, name)
	testutil.Must(t, err)
	return f
}

func version(f storage.File) string { return f.(storage.Versioned).Version() }

// wantContent reads a file from its end to its start.
func wantContent(t *testing.T, f storage.File, want []byte) {
	t.Helper()
	got := make([]byte, f.Size())
	for end := len(got); end > 0; end -= 200_000 {
		start := max(end-200_000, 0)
		_, err := f.ReadAt(got[start:end], int64(start))
		testutil.Must(t, err)
	}
	testutil.Equal(t, bytes.Equal(got, want), true)
	_, err := f.ReadAt(make([]byte, 1), f.Size())
	testutil.WantIs(t, err, io.EOF)
}

func TestEachKindOfServerIsReadAndNoVersionsAreMixed(t *testing.T) {
	for name, send := range styles {
		for _, size := range []int{0, 10, size} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				var edition atomic.Int64
				url := serve(t, func(w http.ResponseWriter, r *http.Request) {
					send(w, r, edition.Load(), content(edition.Load(), size))
				})
				before := mustOpen(t, url, "a")
				wantContent(t, mustOpen(t, url, "a"), content(0, size))
				testutil.Equal(t, version(mustOpen(t, url, "a")), version(before))

				edition.Store(1)
				after := mustOpen(t, url, "a")
				wantContent(t, after, content(1, size))
				testutil.Equal(t, size == 0 || version(after) != version(before), true)
				if got, err := io.ReadAll(io.NewSectionReader(before, 0, before.Size())); err != nil {
					testutil.WantError(t, err, "replaced")
				} else if !bytes.Equal(got, content(0, size)) {
					t.Error("the versions are mixed")
				}
			})
		}
	}
}

func TestFaultsPass(t *testing.T) {
	testutil.Slow(t)
	for name, send := range styles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := proxy.Start(t, serve(t, func(w http.ResponseWriter, r *http.Request) { send(w, r, 0, content(0, size)) }), proxy.Link{})
			for _, fault := range []proxy.Fault{proxy.Answer(429, ""), proxy.Answer(503, ""), proxy.Drop, proxy.BreakOff(1000), proxy.Stall, proxy.StallInBody} {
				var requests atomic.Int64
				p.Inject(func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
					if n := requests.Add(1); n == 1 || n == 3 {
						fault(w, r, serve)
					} else {
						serve(w)
					}
				})
				wantContent(t, mustOpen(t, p.URL, "a"), content(0, size))
			}
		})
	}
}

func TestAFileThatIsRewrittenWithinASecondGetsAnotherVersion(t *testing.T) {
	testutil.Slow(t)
	var requests atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		edition := min(requests.Add(1), 2) - 1
		w.Header().Set("Date", time.Unix(1e9+edition, 0).UTC().Format(http.TimeFormat))
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(content(edition, size)))
	})
	wantContent(t, mustOpen(t, url, "a"), content(1, size))
}

func TestAVersionOutlastsASignatureButTellsFilesApart(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) { withETag(w, r, 0, nil) })
	of := func(query, name string) string { return version(mustOpen(t, url+query, name)) }
	testutil.Equal(t, of("?id=1&X-Amz-Date=1&X-Amz-Signature=a", "a"), of("?id=1&X-Amz-Date=2&X-Amz-Signature=b", "a"))
	testutil.Equal(t, of("?se=1&sig=a", "a"), of("?se=2&sig=b", "a"))
	distinct := map[string]bool{of("", "a"): true, of("", "b"): true, of("?id=1&sig=a", "a"): true, of("?id=2&sig=a", "a"): true, of("?se=1", "a"): true}
	testutil.Equal(t, len(distinct), 5)
}

func TestSecretsGoToTheirServerAndNowhereElse(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(fmt.Sprint(r.Header, r.URL), "secret") || r.Header.Get("Authorization") != "" {
			t.Errorf("another host was sent %v", r.Header)
		}
		withETag(w, r, 0, content(0, size))
	})
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		testutil.Equal(t, []string{password, r.URL.RawQuery}, []string{"secret@", "sig=secret%2B&b=1"})
		switch r.URL.EscapedPath() {
		case "/d%2Fe/a%20b%2B+.bin":
			http.Redirect(w, r, other, http.StatusFound)
		case "/d%2Fe/circle":
			http.Redirect(w, r, r.URL.String(), http.StatusFound)
		case "/d%2Fe/dead":
			panic(http.ErrAbortHandler)
		case "/d%2Fe/malformed":
			w.Header().Set("Location", "http://[secret")
			w.WriteHeader(http.StatusFound)
		default:
			http.Error(w, r.URL.String(), http.StatusForbidden)
		}
	})
	url = strings.Replace(url, "//", "//user:secret%40@", 1) + "/d%2Fe?sig=secret%2B&b=1"
	f := mustOpen(t, url, "a b%2B+.bin")
	wantContent(t, f, content(0, size))
	b, err := storage.Open(t.Context(), url)
	testutil.Must(t, err)
	_, err = storage.Open(t.Context(), "https://user:secret/@127.0.0.1/a")
	shown := fmt.Sprint(b, version(f), err)
	for name, want := range map[string]string{"circle": "redirects more than", "dead": "gave up", "malformed": "302", "expired": "signature has expired"} {
		_, err := open(t, url, name)
		testutil.WantError(t, err, want)
		shown += err.Error()
	}
	if strings.Contains(shown, "secret") {
		t.Error(shown)
	}
}

func TestWhatIsNoFileIsRefused(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/missing":
			http.NotFound(w, r)
		case "/folder":
			http.Redirect(w, r, "/folder/", http.StatusMovedPermanently)
		case "/endless":
			w.Header().Set("Transfer-Encoding", "identity")
			_ = http.NewResponseController(w).Flush()
		default:
			withETag(w, r, 0, []byte("\n<!DOCTYPE html><title>Sign in</title>"))
		}
	})
	for _, name := range []string{"missing", "folder", "train.txt"} {
		_, err := open(t, url, name)
		testutil.WantIs(t, err, fs.ErrNotExist)
	}
	mustOpen(t, url, "page.html")
	_, err := open(t, url, "endless")
	testutil.WantError(t, err, "does not say where the file ends")

	b, err := storage.Open(t.Context(), url)
	testutil.Must(t, err)
	_, err = b.List(t.Context(), ".")
	for _, err := range []error{err, b.Put(t.Context(), "a", nil), b.Create(t.Context(), "a", nil), b.Delete(t.Context(), "a"), b.DeleteAll(t.Context(), "a")} {
		testutil.WantIs(t, err, errors.ErrUnsupported)
		testutil.WantError(t, err, url, "can only be read")
	}
}
