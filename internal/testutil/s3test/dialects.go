package s3test

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/testutil/proxy"
)

// The dialects here are mocks, made from each service's manual and from reports of its users.
// Each refuses or ignores what its service does, and turns the rest into plain S3 for a [Fake].

// ExpressBucket is the name that [Express] has for the Fake's bucket.
const ExpressBucket = "bucket--use1-az4--x-s3"

// VirtualHost is a service such as CoreWeave's, which takes a bucket's name only as part of the host's.
func VirtualHost(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
	name, _, ok := strings.Cut(r.Host, ".localhost")
	if !ok {
		writeError(w, http.StatusBadRequest, "PathStyleRequestNotAllowed")
		return
	}
	r.URL.Path = "/" + name + r.URL.Path
	serve(w)
}

// Alibaba is Alibaba Cloud OSS.
func Alibaba(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
	if r.Method != http.MethodGet && r.Header.Get("If-None-Match") != "" {
		writeError(w, http.StatusNotImplemented, "NotImplemented")
		return
	}
	if r.Header.Get("X-Oss-Forbid-Overwrite") == "true" {
		r.Header.Set("If-None-Match", "*")
		w = &takenAsConflict{ResponseWriter: w}
	}
	VirtualHost(w, r, serve)
}

type takenAsConflict struct {
	http.ResponseWriter
	replaced bool
}

func (w *takenAsConflict) WriteHeader(status int) {
	if status != http.StatusPreconditionFailed {
		w.ResponseWriter.WriteHeader(status)
		return
	}
	writeError(w.ResponseWriter, http.StatusConflict, "FileAlreadyExists")
	w.replaced = true
}

func (w *takenAsConflict) Write(p []byte) (int, error) {
	if w.replaced {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

// Google is the XML API of Google Cloud Storage.
func Google(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
	var amazons, googles bool
	for name, values := range r.Header.Clone() {
		amazons = amazons || strings.HasPrefix(name, "X-Amz-")
		if rest, ok := strings.CutPrefix(name, "X-Goog-"); ok {
			googles, r.Header["X-Amz-"+rest] = true, values
		}
	}
	inParts := r.URL.Query().Has("uploadId")
	r.Header.Del("If-None-Match")
	if r.Header.Get("X-Goog-If-Generation-Match") == "0" && !inParts {
		r.Header.Set("If-None-Match", "*")
	}
	switch {
	case strings.Contains(r.Header.Get("Authorization"), "accept-encoding"):
		writeError(w, http.StatusForbidden, "SignatureDoesNotMatch")
	case amazons && googles:
		writeError(w, http.StatusBadRequest, "ExcessHeaderValues")
	case r.URL.Query().Has("delete"), inParts && r.Header.Get("X-Amz-Copy-Source") != "":
		writeError(w, http.StatusBadRequest, "NotImplemented")
	default:
		serve(w)
		if h := w.Header(); googles { // The Fake has only recorded its answer so far.
			h["X-Goog-Meta-Cairn-Nonce"] = h["X-Amz-Meta-Cairn-Nonce"]
			h.Del("X-Amz-Meta-Cairn-Nonce")
		}
	}
}

// Express is a directory bucket of S3 Express One Zone.
func Express(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
	const token = "test-session"
	body, _ := io.ReadAll(r.Body)
	crc := base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(body)))
	source := r.Header.Get("X-Amz-Copy-Source")
	checked := source == "" && r.Method == http.MethodPut || r.URL.Query().Has("delete")
	switch {
	case r.URL.Query().Has("session"):
		fmt.Fprintf(w, "<R><Credentials><AccessKeyId>k</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></R>",
			token, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	case source == "" && r.Header.Get("X-Amz-S3session-Token") != token:
		writeError(w, http.StatusForbidden, "AccessDenied")
	case r.Header.Get("Content-MD5") != "":
		writeError(w, http.StatusNotImplemented, "NotImplemented")
	case checked && r.Header.Get("X-Amz-Checksum-Crc32") != crc:
		writeError(w, http.StatusBadRequest, "InvalidRequest")
	default:
		sum := md5.Sum(body)
		r.Header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum[:]))
		r.Header.Set("X-Amz-Copy-Source", strings.Replace(source, ExpressBucket, "bucket", 1))
		r.URL.Path = strings.Replace(r.URL.Path, ExpressBucket, "bucket", 1)
		serve(w)
	}
}

// R2 returns the dialect of Cloudflare R2, which takes one write a second to a key.
func R2() proxy.Fault {
	var mu sync.Mutex
	written := map[string]time.Time{}
	tooSoon := func(key string) bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(written[key]) < time.Second {
			return true
		}
		written[key] = time.Now()
		return false
	}
	return func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) {
		if op := operation(r); (op == "PUT" || op == "DELETE" || op == "POST uploadId") && tooSoon(r.URL.Path) {
			writeError(w, http.StatusTooManyRequests, "TooManyRequests")
			return
		}
		serve(w)
	}
}
