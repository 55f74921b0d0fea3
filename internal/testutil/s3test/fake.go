package s3test

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil/proxy"
)

// A page of a listing holds two items, and then as many again as came before it, so that
// even short listings take several pages.
const firstPage = 2

// A Fake is an S3 service in memory, with one bucket named "bucket".
type Fake struct {
	URL     string
	dialect proxy.Fault

	mu       sync.Mutex
	objects  map[string]object
	uploads  map[string]*fakeUpload
	faults   map[string][]proxy.Fault
	requests map[string]int
}

type object struct {
	data  []byte
	nonce string
}

func (o object) etag() string { return fmt.Sprintf(`"%x"`, md5.Sum(o.data)) }

type fakeUpload struct {
	key, nonce string
	parts      map[string]object
}

// StartFake runs a Fake until the test ends, and calls [Setenv] for it. Each request first meets
// the dialect, which is [proxy.Pass] for Amazon's own.
func StartFake(t testing.TB, dialect proxy.Fault) *Fake {
	t.Helper()
	f := &Fake{dialect: dialect, objects: map[string]object{}, uploads: map[string]*fakeUpload{}, faults: map[string][]proxy.Fault{}, requests: map[string]int{}}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	Setenv(t, server.URL)
	f.URL = server.URL
	return f
}

// Inject makes the next requests of an operation meet one fault each. An operation
// is a method and what it is about: "GET", "PUT uploadId".
func (f *Fake) Inject(op string, faults ...proxy.Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults[op] = append(f.faults[op], faults...)
}

// Count returns how many requests of an operation have come.
func (f *Fake) Count(op string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests[op]
}

// Unfinished returns the number of open uploads.
func (f *Fake) Unfinished() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.uploads)
}

// Keys returns those of all objects.
func (f *Fake) Keys() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.objects))
}

func operation(r *http.Request) string {
	for _, name := range []string{"uploads", "uploadId", "list-type", "delete"} {
		if r.URL.Query().Has(name) {
			return r.Method + " " + name
		}
	}
	return r.Method
}

func (f *Fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	op, meet := operation(r), proxy.Fault(proxy.Pass)
	f.mu.Lock()
	f.requests[op]++
	if queue := f.faults[op]; len(queue) > 0 {
		meet, f.faults[op] = queue[0], queue[1:]
	}
	f.mu.Unlock()
	meet(w, r, func(w http.ResponseWriter) {
		answer := httptest.NewRecorder()
		f.dialect(answer, r, func(w http.ResponseWriter) { f.serve(w, r, body) })
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
}

// Refuse answers with an error of S3.
func Refuse(status int, code string) proxy.Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) { writeError(w, status, code) }
}

func writeError(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func (f *Fake) serve(w http.ResponseWriter, r *http.Request, body []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	bucket, key, _ := strings.Cut(r.URL.Path[1:], "/")
	query, nonce, sum := r.URL.Query(), r.Header.Get("X-Amz-Meta-Cairn-Nonce"), md5.Sum(body)
	id, source := query.Get("uploadId"), r.Header.Get("X-Amz-Copy-Source")
	upload := f.uploads[id]
	_, taken := f.objects[key]
	switch op := operation(r); {
	case bucket != "bucket":
		writeError(w, http.StatusNotFound, "NoSuchBucket")
	case id != "" && upload == nil:
		writeError(w, http.StatusNotFound, "NoSuchUpload")
	case taken && r.Header.Get("If-None-Match") == "*":
		writeError(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case source != "":
		f.copy(w, r, key, nonce)
	case (r.Method == http.MethodPut || op == "POST delete") && r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]):
		writeError(w, http.StatusBadRequest, "InvalidDigest")
	case op == "GET":
		f.get(w, r, key)
	case op == "PUT":
		f.objects[key] = object{body, nonce}
	case op == "DELETE":
		delete(f.objects, key)
	case op == "POST delete":
		var in struct{ Object []struct{ Key string } }
		_ = xml.Unmarshal(body, &in)
		for _, o := range in.Object {
			delete(f.objects, o.Key)
		}
	case op == "GET list-type":
		f.list(w, query)
	case op == "GET uploads":
		f.listUploads(w, query)
	case op == "POST uploads":
		id = rand.Text()
		f.uploads[id] = &fakeUpload{key, nonce, map[string]object{}}
		fmt.Fprintf(w, "<R><UploadId>%s</UploadId></R>", id)
	case op == "PUT uploadId":
		upload.parts[query.Get("partNumber")] = object{data: body}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum))
	case op == "POST uploadId":
		f.complete(w, id, body)
	case op == "DELETE uploadId":
		delete(f.uploads, id)
	}
}

func (f *Fake) get(w http.ResponseWriter, r *http.Request, key string) {
	o, ok := f.objects[key]
	switch {
	case !ok:
		writeError(w, http.StatusNotFound, "NoSuchKey")
	case len(o.data) == 0 && r.Header.Get("Range") != "":
		writeError(w, http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
	default:
		w.Header().Set("ETag", o.etag())
		w.Header().Set("X-Amz-Meta-Cairn-Nonce", o.nonce)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(o.data))
	}
}

func (f *Fake) copy(w http.ResponseWriter, r *http.Request, key, nonce string) {
	source, _ := url.QueryUnescape(r.Header.Get("X-Amz-Copy-Source"))
	o, ok := f.objects[strings.TrimPrefix(source, "bucket/")]
	upload := f.uploads[r.URL.Query().Get("uploadId")]
	switch etag := r.Header.Get("X-Amz-Copy-Source-If-Match"); {
	case !ok:
		writeError(w, http.StatusNotFound, "NoSuchKey")
		return
	case etag != "" && etag != o.etag():
		writeError(w, http.StatusPreconditionFailed, "PreconditionFailed")
		return
	case upload == nil:
		f.objects[key] = object{o.data, nonce}
	default:
		var first, last int
		_, _ = fmt.Sscanf(r.Header.Get("X-Amz-Copy-Source-Range"), "bytes=%d-%d", &first, &last)
		o.data = o.data[first : last+1]
		upload.parts[r.URL.Query().Get("partNumber")] = o
	}
	fmt.Fprintf(w, "<R><ETag>%s</ETag></R>", o.etag())
}

func (f *Fake) complete(w http.ResponseWriter, id string, body []byte) {
	var in struct {
		Part []struct{ PartNumber, ETag string }
	}
	_ = xml.Unmarshal(body, &in)
	upload := f.uploads[id]
	whole := object{nonce: upload.nonce}
	for _, p := range in.Part {
		part := upload.parts[p.PartNumber]
		if p.ETag != part.etag() {
			writeError(w, http.StatusBadRequest, "InvalidPart")
			return
		}
		whole.data = append(whole.data, part.data...)
	}
	f.objects[upload.key] = whole
	delete(f.uploads, id)
	fmt.Fprint(w, "<R></R>")
}

// writePage writes the first page of the items whose names come after a marker.
func writePage(w io.Writer, items map[string]string, after, markerTag string) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(items)), func(name string) bool { return name <= after })
	pageSize := firstPage + len(items) - len(names)
	fmt.Fprintf(w, "<R><EncodingType>url</EncodingType><IsTruncated>%t</IsTruncated>", len(names) > pageSize)
	if len(names) > pageSize {
		names = names[:pageSize]
		fmt.Fprintf(w, "<%s>%s</%[1]s>", markerTag, url.QueryEscape(names[pageSize-1]))
	}
	for _, name := range names {
		fmt.Fprint(w, items[name])
	}
	fmt.Fprint(w, "</R>")
}

func (f *Fake) list(w io.Writer, query url.Values) {
	items, prefix := map[string]string{}, query.Get("prefix")
	for key := range f.objects {
		rest, ok := strings.CutPrefix(key, prefix)
		if folder, _, nested := strings.Cut(rest, "/"); ok && nested && query.Has("delimiter") {
			key = prefix + folder + "/"
			items[key] = "<CommonPrefixes><Prefix>" + url.QueryEscape(key) + "</Prefix></CommonPrefixes>"
		} else if ok {
			items[key] = "<Contents><Key>" + url.QueryEscape(key) + "</Key></Contents>"
		}
	}
	after, _ := url.QueryUnescape(query.Get("continuation-token"))
	writePage(w, items, after, "NextContinuationToken")
}

// listUploads ignores the prefix, as a careless service might.
func (f *Fake) listUploads(w io.Writer, query url.Values) {
	items := map[string]string{}
	for id, upload := range f.uploads {
		items[id] = fmt.Sprintf("<Upload><Key>%s</Key><UploadId>%s</UploadId></Upload>", upload.key, id)
	}
	writePage(w, items, query.Get("upload-id-marker"), "NextUploadIdMarker")
}
