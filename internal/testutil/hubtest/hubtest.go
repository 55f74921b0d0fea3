// Package hubtest is a Hugging Face Hub on the loopback interface, with one repository. It gives
// the replies that huggingface_hub relies on.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil/proxy"
)

const (
	// Token may read the repository.
	Token = "hf_secretreader"
	// OtherToken is that of a user who may not.
	OtherToken = "hf_secretother"

	pageSize = 3
	// Files above lfsSize come from the CDN.
	lfsSize = 64
)

// A Hub is the service, and the other host that has its large files.
type Hub struct {
	// Front and CDN take faults.
	Front, CDN *proxy.Proxy
	// A Gated repository shows its listings to all, and a Private one does not.
	Gated, Private atomic.Bool
	// Resolves counts the requests for files at the Hub itself.
	Resolves atomic.Int64

	t         testing.TB
	repo, api string
	signature atomic.Int64

	mu        sync.Mutex
	revisions map[string]string
	commits   map[string]map[string]string
}

// Start serves a repository, such as "datasets/owner/name", and points the environment at it, without a token.
func Start(t testing.TB, repo string) *Hub {
	h := &Hub{t: t, repo: "/" + repo + "/", api: "/api/models/" + repo + "/", revisions: make(map[string]string), commits: make(map[string]map[string]string)}
	if strings.HasPrefix(repo, "datasets/") {
		h.api = "/api/" + repo + "/"
	}
	start := func(serve http.HandlerFunc) *proxy.Proxy {
		server := httptest.NewServer(serve)
		t.Cleanup(server.Close)
		return proxy.Start(t, server.URL, proxy.Link{})
	}
	h.Front, h.CDN = start(h.serveHub), start(h.serveCDN)
	t.Setenv("HF_ENDPOINT", h.Front.URL)
	t.Setenv("HF_HOME", t.TempDir())
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		t.Setenv(name, "")
	}
	return h
}

// Push moves a branch to a new commit that has just these files, and returns the commit.
func (h *Hub) Push(branch string, files map[string]string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	commit := fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, len(h.commits))))
	h.revisions[branch], h.revisions[commit], h.commits[commit] = commit, commit, maps.Clone(files)
	return commit
}

// ExpireLinks ends all signatures that the Hub has given out.
func (h *Hub) ExpireLinks() { h.signature.Add(1) }

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	http.Error(w, `{"error": "refused"}`, status)
}

// find takes the revision from the start of an escaped path.
func (h *Hub) find(escaped string) (commit string, files map[string]string, name string) {
	revision, name, _ := strings.Cut(escaped, "/")
	revision, _ = url.PathUnescape(revision)
	name, _ = url.PathUnescape(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.revisions[revision], h.commits[h.revisions[revision]], name
}

func (h *Hub) serveHub(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	route := strings.NewReplacer(h.api, "", h.repo, "", "/api/resolve-cache/", "cache/").Replace(r.URL.EscapedPath())
	action, rest, _ := strings.Cut(route, "/")
	commit, files, name := h.find(rest)
	isFile := action == "resolve" || action == "cache"
	switch {
	case (action == "" || h.Private.Load() && token != Token) && token == "":
		refuse(w, http.StatusUnauthorized, "")
	case action == "" || h.Private.Load() && token != Token:
		refuse(w, http.StatusNotFound, "RepoNotFound")
	case isFile && h.Gated.Load() && token == "":
		refuse(w, http.StatusUnauthorized, "GatedRepo")
	case isFile && h.Gated.Load() && token != Token:
		refuse(w, http.StatusForbidden, "GatedRepo")
	case commit == "":
		refuse(w, http.StatusNotFound, "RevisionNotFound")
	case action == "revision":
		_ = json.NewEncoder(w).Encode(map[string]string{"sha": commit})
	case action == "tree":
		serveTree(w, r, files, name)
	default:
		h.serveFile(w, r, action == "cache", commit, files, name)
	}
}

func (h *Hub) serveFile(w http.ResponseWriter, r *http.Request, redirected bool, commit string, files map[string]string, name string) {
	h.Resolves.Add(1)
	w.Header().Set("X-Repo-Commit", commit)
	place := (&url.URL{Path: commit + "/" + name}).EscapedPath()
	switch content, ok := files[name]; {
	case !ok:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case len(content) > lfsSize:
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		http.Redirect(w, r, fmt.Sprintf("%s/%s?Signature=secret%d", h.CDN.URL, place, h.signature.Load()), http.StatusFound)
	case !redirected:
		w.Header().Set("X-Linked-Etag", `"`+gitID(content)+`"`)
		http.Redirect(w, r, "/api/resolve-cache/"+place, http.StatusTemporaryRedirect)
	default:
		w.Header().Set("ETag", `"`+gitID(content)+`"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

func gitID(content string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func serveTree(w http.ResponseWriter, r *http.Request, files map[string]string, dir string) {
	entries := make(map[string]map[string]any)
	for name, content := range files {
		rest, ok := strings.CutPrefix("/"+name, strings.TrimSuffix("/"+dir, "/")+"/")
		first, _, isDir := strings.Cut(rest, "/")
		entry := map[string]any{"type": "file", "path": path.Join(dir, first), "size": len(content), "oid": gitID(content)}
		if isDir {
			entry["type"], entry["size"] = "directory", 0
		} else if len(content) > lfsSize {
			entry["oid"], entry["lfs"] = gitID("pointer"), map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256([]byte(content))), "size": len(content)}
		}
		if ok {
			entries[fmt.Sprint(entry["type"], first)] = entry // Folders come first.
		}
	}
	if len(entries) == 0 {
		refuse(w, http.StatusNotFound, "EntryNotFound")
		return
	}
	from, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	var page []map[string]any
	for _, key := range slices.Sorted(maps.Keys(entries))[from:min(from+pageSize, len(entries))] {
		page = append(page, entries[key])
	}
	if from+pageSize < len(entries) {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?expand=false&cursor=%d>; rel="next"`, r.Host, r.URL.EscapedPath(), from+pageSize))
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (h *Hub) serveCDN(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "" || r.Header.Get("Referer") != "" {
		h.t.Errorf("the CDN was sent %v", r.Header)
	}
	if r.URL.Query().Get("Signature") != fmt.Sprint("secret", h.signature.Load()) {
		http.Error(w, "expired: "+r.URL.RawQuery, http.StatusForbidden)
		return
	}
	_, files, name := h.find(r.URL.EscapedPath()[1:])
	w.Header().Set("ETag", fmt.Sprintf(`"link-%d"`, h.signature.Load()))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(files[name])))
}
