# A cairn job on four pods, for Kubernetes 1.31 or later. Set the image, which must hold cairn
# and the trainer, the command and the claim. Change the three 4s together.

# The account is only for the init container, further down.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: train
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: train
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: train
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: train}
subjects:
  - {kind: ServiceAccount, name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed # gives each pod its node rank, as JOB_COMPLETION_INDEX
  completions: 4
  parallelism: 4
  # cairn restarts the ranks within their pods. This counts only pods that are killed as a whole.
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  # A replacement must not start beside a pod that is still saving.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore # evicted, or on a machine that is gone
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: Ignore # preempted and saved
        onExitCodes: {containerName: train, operator: In, values: [75]}
      - action: FailJob # cairn has given up, and says why
        onExitCodes: {containerName: train, operator: In, values: [1, 2]}
  template:
    spec:
      restartPolicy: Never
      # From SIGTERM to SIGKILL. It has to cover a step and a save.
      terminationGracePeriodSeconds: 300
      containers:
        - name: train
          image: example.com/train:1
          # No shell in between, so that SIGTERM reaches cairn. --ranks is the GPUs of a pod.
          command: [cairn, run, --dir, /runs/lm, --nodes, "4", --ranks, "1", --node-timeout, 1h, --, /train, --out, /runs/lm]
          volumeMounts:
            - {name: runs, mountPath: /runs}
      # The Job controller waits 10 s before it replaces a pod, and twice as long after each earlier
      # eviction of that index, up to 10 minutes. It counts them in this annotation, so each pod clears it.
      # The job also works without this container, and without the account.
      initContainers:
        - name: forget-evictions
          image: registry.k8s.io/kubectl:v1.34.3
          command: [kubectl, annotate, pod, $(POD), batch.kubernetes.io/job-index-ignored-failure-count-]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          volumeMounts:
            - {name: api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      serviceAccountName: train
      automountServiceAccountToken: false # The trainer gets no token.
      volumes:
        - name: runs
          persistentVolumeClaim:
            claimName: runs # ReadWriteMany, on a file system with flock
        - name: api
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
