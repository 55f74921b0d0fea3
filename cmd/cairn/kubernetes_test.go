//go:build integration

package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate/journal"
)

// applyJob applies the shipped manifest in a new namespace, with the faulty trainer in its image.
func applyJob(t *testing.T, namespace, flags string) *kubelet {
	t.Parallel()
	wantOutput(t, "created", "kubectl", "create", "namespace", namespace)
	k := startKubelet(t, namespace, strings.Fields("faulty -all-reduce -pause 50ms "+flags)...)
	wantOutput(t, "job.batch/train created", "kubectl", "--namespace", namespace, "apply", "--filename", deployed(t, "indexed-job.yaml"))
	return k
}

func (k *kubelet) runDir() string { return filepath.Join(k.dir, "lm") }

func (k *kubelet) awaitJob(condition string) {
	wantOutput(k.t, "condition met", "kubectl", "--namespace", k.namespace, "wait", "job/train", "--for", "condition="+condition, "--timeout", "3m")
}

func (k *kubelet) awaitAttempt(attempt int) {
	for range 1800 {
		if mark, _ := journal.ReadCursor(rundir.JournalDir(k.runDir(), 0)); mark.Attempt >= attempt {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	k.t.Fatalf("attempt %d has made no step", attempt)
}

func everyPod(*pod) bool { return true }

func TestIntegrationKubernetes(t *testing.T) {
	t.Parallel()
	if !inRig(t, "kubernetes", "-test.run=^"+t.Name()+"$", fmt.Sprint("-test.v=", testing.Verbose()), "-test.parallel=4") {
		return
	}
	t.Run("a crash costs no pod, and the Job completes", func(t *testing.T) {
		k := applyJob(t, "crash", "-steps 20 -save-every 5 -fault kill -at 12 -rank 2 -once killed")
		k.awaitJob("Complete")
		testutil.Equal(t, len(k.history(everyPod)), 4)
		wantOutput(t, "killed by SIGKILL on rank 2", "cairn", "status", k.runDir())
		wantOutput(t, "finished: attempt 2", "cairn", "status", k.runDir())
	})

	t.Run("a crash loop fails the Job, without new pods", func(t *testing.T) {
		k := applyJob(t, "loop", "-save-every 2 -fault panic -at 4 -rank 1")
		k.awaitJob("Failed")
		testutil.Equal(t, len(k.history(everyPod)), 4)
	})

	t.Run("an eviction costs one pod and no step, and the back-off does not grow", func(t *testing.T) {
		k := applyJob(t, "evict", "-save-every -1")
		for i, index := range []string{"0", "2", "2", "2"} {
			k.awaitAttempt(i + 1)
			live := func(p *pod) bool { return p.ended.IsZero() && p.Metadata.Annotations[completionIndex] == index }
			victim := k.history(live)[0].Metadata.Name
			k.call(http.MethodPost, "pods/"+victim+"/eviction", fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, victim))
			k.awaitAttempt(i + 2)

			evicted, successor := k.history(func(p *pod) bool { return p.Metadata.Name == victim })[0], k.history(live)[0]
			testutil.Equal(t, evicted.code, 75)
			// The controller doubles its delay for each eviction that the last pod had counted, and counts on from that.
			testutil.Equal(t, successor.Metadata.Annotations["batch.kubernetes.io/job-index-ignored-failure-count"], "1")
			t.Logf("the next step came %v after pod %s had ended", time.Since(evicted.ended).Round(100*time.Millisecond), index)
		}
		testutil.Equal(t, len(k.history(everyPod)), 8)
		status, err := combined(t, "cairn", "status", k.runDir())
		testutil.Must(t, err)
		testutil.Equal(t, len(regexp.MustCompile(` 0 +preempted and saved`).FindAllString(status, -1)), 4) // No step was lost.
	})
}
