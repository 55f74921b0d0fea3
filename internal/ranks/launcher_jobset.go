package ranks

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Kubernetes sets podIndex. JobSet sets no variable, so a manifest passes the other two from the pod's labels.
const (
	podIndex    = "JOB_COMPLETION_INDEX"
	jobIndex    = "JOBSET_JOB_INDEX"
	jobReplicas = "JOBSET_REPLICAS"
)

const hostsFile = "/etc/hosts"

// podRank returns the rank of the pod that has that index within its Job. The Jobs of a
// JobSet each count their pods from 0, and take consecutive ranges of ranks.
func podRank(getenv func(string) string, hostsPath string, pod, world int) (int, error) {
	if getenv(jobIndex) == "" && getenv(jobReplicas) == "" {
		return pod, refuseLaterJob(getenv("HOSTNAME"), hostsPath)
	}
	job, jobs, ok := parseIndex(getenv(jobIndex), getenv(jobReplicas))
	if !ok {
		return 0, fmt.Errorf("%s=%q and %s=%q do not name a Job of a JobSet", jobIndex, getenv(jobIndex), jobReplicas, getenv(jobReplicas))
	}
	if world%jobs != 0 || pod >= world/jobs {
		return 0, fmt.Errorf("this is pod %d of Job %d, but WORLD_SIZE is %d: it must count the pods of all %d Jobs", pod, job, world, jobs)
	}
	return job*(world/jobs) + pod, nil
}

// laterJob matches the host name of a JobSet's pod in any Job but the first, which is
// JOBSET-REPLICATEDJOB-JOB-POD, without the JobSet's name.
var laterJob = regexp.MustCompile(`^-.+-([1-9][0-9]*)-[0-9]+$`)

// refuseLaterJob fails in a pod whose rank would repeat one of a JobSet's first Job.
//
// The host name alone does not show that, because a plain Job may be called lm-sweep-1. But a
// JobSet's name is by default also the pod's subdomain, which the kubelet writes to the hosts file.
func refuseLaterJob(host, hostsPath string) error {
	hosts, _ := os.ReadFile(hostsPath) // Without the file there is no evidence.
	for name := range strings.FieldsSeq(string(hosts)) {
		domain, isOwn := strings.CutPrefix(name, host+".")
		jobSet, _, _ := strings.Cut(domain, ".")
		rest, isNamed := strings.CutPrefix(host, jobSet)
		match := laterJob.FindStringSubmatch(rest)
		if isOwn && isNamed && match != nil {
			return fmt.Errorf("pod %s seems to be in Job %s of the JobSet %s, where %s repeats in each Job: set %s and %s from the labels "+
				"jobset.sigs.k8s.io/job-index and jobset.sigs.k8s.io/replicatedjob-replicas, or to 0 and 1 if this Job trains alone",
				host, match[1], jobSet, podIndex, jobIndex, jobReplicas)
		}
	}
	return nil
}
