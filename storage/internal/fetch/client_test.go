package fetch

import (
	"net/http"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestAServerSaysHowLongToWait(t *testing.T) {
	for _, c := range []struct {
		status        int
		header, value string
		want          time.Duration
	}{
		{429, "Retry-After", "7", 7 * time.Second},
		{429, "RateLimit", `"api";r=0;t=55`, 55 * time.Second},
		{500, "RateLimit", `"api";r=400;t=55`, 0},
		{503, "Retry-After", "soon", 0},
	} {
		resp := &http.Response{StatusCode: c.status, Header: make(http.Header)}
		resp.Header.Set(c.header, c.value)
		testutil.Equal(t, waitAskedFor(resp), c.want)
	}
}
