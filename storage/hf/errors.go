package hf

import (
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/cairn/cairn/storage/internal/fetch"
	"github.com/cairn/cairn/storage/internal/remote"
)

// explain adds the cause and the remedy to a refusal of the Hub.
func (b *backend) explain(resp *http.Response, e *remote.Error) {
	token := strings.TrimPrefix(b.client.Authorization, "Bearer ")
	login := "set HF_TOKEN or run `hf auth login`"
	if token != "" {
		login = "check that the token in HF_TOKEN or from `hf auth login` is valid and may read it"
	}
	e.Code = resp.Header.Get("X-Error-Code")
	switch {
	case e.Code == "GatedRepo":
		e.Text += fmt.Sprintf(": the repository is gated: ask for access at %s, and %s", fetch.Public(b.address(b.repo())), login)
	case e.Code == "RevisionNotFound":
		e.Text += fmt.Sprintf(": the repository has no revision %q: name a branch, a tag or a commit, with a slash as %%2F", b.revision)
	case e.Code == "RepoNotFound" || resp.StatusCode == http.StatusUnauthorized:
		// The Hub does not tell a private repository from a missing one.
		e.Text += ": the repository is missing or private: check its name, which for a data set starts with hf://datasets/, or " + login
	case resp.StatusCode == http.StatusNotFound:
		e.Kind = fs.ErrNotExist
	case resp.StatusCode == http.StatusTooManyRequests && token == "":
		e.Text += ": for a higher limit, " + login
	default:
		message := resp.Header.Get("X-Error-Message")
		if message != "" && (token == "" || !strings.Contains(message, token)) {
			e.Text += ": " + message
		}
	}
}
