//go:build integration

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

// A kubelet runs the pods of one namespace as processes, and tells the API server how they end.
type kubelet struct {
	t         *testing.T
	namespace string
	client    *http.Client
	// dir stands for the volume /runs, and trainer for the image's /train.
	dir     string
	trainer []string

	mu   sync.Mutex
	pods map[string]*pod // all that it has started, by name
}

type pod struct {
	Metadata struct {
		Name              string
		Annotations       map[string]string
		CreationTimestamp time.Time
		DeletionTimestamp time.Time
	}
	Spec struct {
		ServiceAccountName         string
		InitContainers, Containers []container
	}

	deleted chan struct{}
	ended   time.Time
	code    int
}

type container struct {
	Name, Image string
	Command     []string
	Env         []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
}

const completionIndex = "batch.kubernetes.io/job-completion-index"

func caFile() string {
	return filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "certs", "apiserver.crt")
}

func startKubelet(t *testing.T, namespace string, trainer ...string) *kubelet {
	ca, err := os.ReadFile(caFile())
	testutil.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	k := &kubelet{
		t: t, namespace: namespace, dir: t.TempDir(), trainer: trainer, pods: make(map[string]*pod),
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			var list struct{ Items []*pod }
			_ = json.Unmarshal(k.call(http.MethodGet, "pods", ""), &list)
			for _, p := range list.Items {
				if k.admit(p) {
					running.Go(func() { k.run(p) })
				}
			}
		}
	})
	return k
}

// call sends a request for a core resource of the namespace.
func (k *kubelet) call(method, path, body string) []byte {
	request, _ := http.NewRequestWithContext(k.t.Context(), method, "https://127.0.0.1:6443/api/v1/namespaces/"+k.namespace+"/"+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer test")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	var answer []byte
	response, err := k.client.Do(request)
	if err == nil {
		defer response.Body.Close()
		answer, err = io.ReadAll(response.Body)
	}
	if k.t.Context().Err() == nil && (err != nil || response.StatusCode >= 300 && response.StatusCode != http.StatusNotFound) {
		k.t.Errorf("%s %s: %v %s", method, path, err, answer)
	}
	return answer
}

// admit reports whether a pod is new. Otherwise it notes the pod's deletion.
func (k *kubelet) admit(p *pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.pods[p.Metadata.Name]
	switch {
	case known == nil:
		k.pods[p.Metadata.Name], p.deleted = p, make(chan struct{})
	case known.Metadata.DeletionTimestamp.IsZero() && !p.Metadata.DeletionTimestamp.IsZero():
		known.Metadata.DeletionTimestamp = p.Metadata.DeletionTimestamp
		close(known.deleted)
	}
	return known == nil
}

func (k *kubelet) run(p *pod) {
	path := "pods/" + p.Metadata.Name
	k.call(http.MethodPost, path+"/binding", fmt.Sprintf(`{"metadata": {"name": %q}, "target": {"name": "machine"}}`, p.Metadata.Name))
	for _, c := range p.Spec.InitContainers {
		if out, err := k.runWithToken(p, c); err != nil && k.t.Context().Err() == nil {
			k.t.Errorf("%s: %v: %s", c.Name, err, out)
		}
	}
	k.call(http.MethodPatch, path+"/status", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)

	c := p.Spec.Containers[0]
	cmd := k.command(k.t.Context(), p, c)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return
	}
	go func() {
		select {
		case <-p.deleted:
			_ = cmd.Process.Signal(syscall.SIGTERM)
		case <-k.t.Context().Done():
		}
	}()
	_ = cmd.Wait()
	code, phase := cmd.ProcessState.ExitCode(), "Failed"
	if code < 0 {
		code = 128 + int(syscall.SIGKILL)
	} else if code == 0 {
		phase = "Succeeded"
	}
	k.t.Logf("pod %s ended with %d:\n%s", p.Metadata.Name, code, &output)
	k.mu.Lock()
	p.ended, p.code = time.Now(), code
	deleted := !p.Metadata.DeletionTimestamp.IsZero()
	k.mu.Unlock()
	k.call(http.MethodPatch, path+"/status", fmt.Sprintf(`{"status": {"phase": %q, "containerStatuses": [{"name": %q, "image": %q, "state": {"terminated": {"exitCode": %d, "finishedAt": %q}}}]}}`,
		phase, c.Name, c.Image, code, time.Now().UTC().Format(time.RFC3339)))
	if deleted {
		k.call(http.MethodDelete, path, `{"gracePeriodSeconds": 0}`)
	}
}

// runWithToken runs a container that has the account's token mounted.
func (k *kubelet) runWithToken(p *pod, c container) ([]byte, error) {
	var issued struct{ Status struct{ Token string } }
	_ = json.Unmarshal(k.call(http.MethodPost, "serviceaccounts/"+p.Spec.ServiceAccountName+"/token", `{"spec": {}}`), &issued)
	const mount = `mount -t tmpfs none /run && d=/var/run/secrets/kubernetes.io/serviceaccount && mkdir -p $d &&
		printf %s "$1" >$d/token && printf %s "$2" >$d/namespace && cp "$3" $d/ca.crt && shift 3 && exec "$@"`
	inner := k.command(k.t.Context(), p, c)
	cmd := exec.CommandContext(k.t.Context(), "unshare", append([]string{"--mount", "sh", "-c", mount, "sh", issued.Status.Token, k.namespace, caFile()}, inner.Args...)...)
	cmd.Dir, cmd.Env = inner.Dir, inner.Env
	return cmd.CombinedOutput()
}

var annotationPath = regexp.MustCompile(`^metadata\.(?:annotations|labels)\['(.*)'\]$`)

func (k *kubelet) command(ctx context.Context, p *pod, c container) *exec.Cmd {
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + k.dir, "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443", "MASTER_ADDR=127.0.0.1"}
	replacements := []string{"/runs", k.dir}
	for _, v := range c.Env {
		if field := v.ValueFrom.FieldRef.FieldPath; field == "metadata.name" {
			v.Value = p.Metadata.Name
		} else if m := annotationPath.FindStringSubmatch(field); m != nil {
			v.Value = p.Metadata.Annotations[m[1]]
		}
		env, replacements = append(env, v.Name+"="+v.Value), append(replacements, "$("+v.Name+")", v.Value)
	}
	var args []string
	for _, arg := range c.Command {
		if arg == "/train" {
			args = append(args, k.trainer...)
		} else {
			args = append(args, strings.NewReplacer(replacements...).Replace(arg))
		}
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = k.dir, env
	return cmd
}

// history returns a copy of each pod so far that is selected.
func (k *kubelet) history(selected func(*pod) bool) (pods []pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for p := range maps.Values(k.pods) {
		if selected(p) {
			pods = append(pods, *p)
		}
	}
	return pods
}
