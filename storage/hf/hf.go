// Package hf is the read-only [storage.Backend] for repositories on the Hugging Face Hub. Importing it
// has [storage.Open], data sets and checkpoint.Import take URLs as huggingface_hub spells them:
//
//	hf://owner/model/model.safetensors
//	hf://datasets/owner/name@revision/data/train-*.parquet
//
// The revision is a branch, a tag or a commit, and main by default. It is resolved to a commit
// once, and all reads use that commit. Writes fail with [errors.ErrUnsupported].
//
// The token comes from $HF_TOKEN, or else from the file that "hf auth login" writes. It is sent
// only to the Hub itself, whose address $HF_ENDPOINT may change. Public repositories need none.
package hf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/fetch"
	"github.com/cairn/cairn/storage/internal/remote"
)

func init() { storage.Register("hf", Open) }

var (
	repoSyntax = regexp.MustCompile(`^hf://(?:(datasets|models|spaces)/)?(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(.+))?$`)
	commitID   = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Open returns the Backend for a repository, or for a folder in it. Unless the revision is a commit, it
// asks the Hub for that.
func Open(ctx context.Context, location string) (storage.Backend, error) {
	b, err := newBackend(location)
	if err != nil {
		return nil, fmt.Errorf("hf: %w", err)
	}
	if err := b.pin(ctx); err != nil {
		return nil, fmt.Errorf("opening %s: %w", b, err)
	}
	return b, nil
}

type backend struct {
	fetch.ReadOnly
	client *fetch.Client
	// kind is "datasets", "models" or "spaces", and id is the owner and the name.
	kind, id         string
	revision, commit string
	folder           string // "." for the top

	// A commit never changes, so what the Hub has said of it holds for good.
	listings sync.Map // of []storage.Entry, by path
	blobs    sync.Map // of blob, by path
}

func newBackend(location string) (*backend, error) {
	// The errors do not repeat a URL, which may hold a token.
	malformed := errors.New("the URL is not of the form hf://owner/model or hf://datasets/owner/name, with an optional @revision and path")
	root, folder := storeurl.Split(location)
	parts := repoSyntax.FindStringSubmatch(root)
	if parts == nil || parts[1] == "" && parts[2] == "datasets" || folder != "." && storage.CheckName("open", folder) != nil {
		return nil, malformed
	}
	revision, err := url.PathUnescape(cmp.Or(parts[3], "main"))
	if err != nil {
		return nil, malformed
	}
	home, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || home.Host == "" || home.Scheme != "http" && home.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not of the form https://host")
	}
	token, err := findToken()
	if err != nil {
		return nil, err
	}
	b := &backend{ReadOnly: fetch.ReadOnly(strings.TrimSuffix(root+"/"+folder, "/.")), kind: cmp.Or(parts[1], "models"), id: parts[2], revision: revision, folder: folder}
	b.client = &fetch.Client{Policy: remote.NewPolicy(remote.Describe), Home: home, Explain: b.explain}
	if token != "" {
		b.client.Authorization = "Bearer " + token
	}
	return b, nil
}

func (b *backend) pin(ctx context.Context) error {
	if commitID.MatchString(b.revision) {
		b.commit = b.revision
		return nil
	}
	var info struct{ SHA string }
	u := b.address("api", b.kind, b.id, "revision", url.PathEscape(b.revision))
	u.RawQuery = "expand=sha" // The rest would list each file.
	if _, err := b.ask(ctx, u, &info); err != nil {
		return err
	}
	if !commitID.MatchString(info.SHA) {
		return errors.New("the answer names no commit: check HF_ENDPOINT")
	}
	b.commit = info.SHA
	return nil
}

// Pinned returns a URL of the repository that means this commit for good. Data sets store it in their states.
func (b *backend) Pinned() string { return "hf://" + b.repo() + "@" + b.commit }

// repo returns the repository as it is in the Hub's addresses.
func (b *backend) repo() string {
	if b.kind == "models" {
		return b.id
	}
	return b.kind + "/" + b.id
}

// address joins escaped elements to the Hub's address.
func (b *backend) address(elements ...string) *url.URL {
	u := *b.client.Home
	u.RawPath = u.EscapedPath() + "/" + strings.Join(elements, "/")
	u.Path, _ = url.PathUnescape(u.RawPath)
	return &u
}

// path returns a name within the repository.
func (b *backend) path(name string) string { return path.Join(b.folder, name) }

// maxAnswer is far above a page of a listing.
const maxAnswer = 64 << 20

// ask decodes an answer of the Hub's API.
func (b *backend) ask(ctx context.Context, u *url.URL, into any) (header http.Header, err error) {
	err = b.client.Policy.Do(ctx, func(ctx context.Context) error {
		a, err := b.client.Get(ctx, u, remote.Range{})
		if err != nil {
			return err
		}
		defer a.Body.Close()
		body, err := io.ReadAll(io.LimitReader(a.Body, maxAnswer))
		if err != nil {
			return err
		}
		if err := json.Unmarshal(body, into); err != nil {
			return &remote.Error{Text: "the answer is not from the Hub's API: check HF_ENDPOINT: " + err.Error(), Status: a.StatusCode}
		}
		header = a.Header
		return nil
	})
	return header, err
}
