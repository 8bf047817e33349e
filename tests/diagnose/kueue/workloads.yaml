# Workloads as Kueue 0.19.2 wrote them, without the fields that are not read.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-failed-check-d1bbe
  namespace: team
  ownerReferences:
  - {kind: Job, name: failed-check}
spec:
  active: true
  podSets:
  - count: 1
    name: main
    template:
      spec:
        containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: '4'}
            requests: {cpu: '1'}
    topologyRequest: {podIndexLabel: batch.kubernetes.io/job-completion-index}
  priority: -5
  priorityClassRef: {group: kueue.x-k8s.io, kind: WorkloadPriorityClass, name: low}
  queueName: gpus
status:
  admission:
    clusterQueue: gpus
    podSetAssignments:
    - count: 1
      flavors: {cpu: team-single, nvidia.com/gpu: team-single}
      name: main
      resourceUsage: {cpu: '1', nvidia.com/gpu: '4'}
  admissionChecks:
  - {lastTransitionTime: '2027-01-02T11:44:48Z', message: 'Retrying after failure: NoPoolFits: ProvisioningRequest
      team/job-failed-check-d1bbe-ready-1 needs room for 1 pod at once and misses by 1 pod (4 GPUs), so there is
      no scale-up: no pool can take it (pool notebooks: it needs 4 GPUs on one node, and the node has 1; pool tuning:
      it needs node.kubernetes.io/instance-type to be g5.2xlarge, and the node''s is g5.12xlarge)', name: ready,
    requeueAfterSeconds: 60, state: Retry}
  conditions:
  - {lastTransitionTime: '2027-01-02T11:44:48Z', message: Quota reserved in ClusterQueue team, observedGeneration: 1,
    reason: QuotaReserved, status: 'True', type: QuotaReserved}
  - {lastTransitionTime: '2027-01-02T11:44:48Z', message: Not all pods are ready or succeeded, observedGeneration: 1,
    reason: WaitForStart, status: 'False', type: PodsReady}
  requeueState: {requeueAt: '2027-01-02T11:45:48Z'}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-partial-92257
  namespace: team
  ownerReferences:
  - {kind: Job, name: partial}
spec:
  active: true
  podSets:
  - count: 2
    minCount: 1
    name: main
    template:
      spec:
        containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: '3'}
            requests: {cpu: '1'}
    topologyRequest: {podIndexLabel: batch.kubernetes.io/job-completion-index}
  priority: 0
  queueName: gpus
status:
  conditions:
  - {lastTransitionTime: '2027-01-02T11:40:47Z', message: 'couldn''t assign flavors to pod set main: insufficient
      quota for nvidia.com/gpu in flavor a10g, previously considered podsets requests (0) + current podset request
      (6) > maximum capacity (4)', observedGeneration: 1, reason: Pending, status: 'False', type: QuotaReserved}
  - {lastTransitionTime: '2027-01-02T11:40:48Z', message: Not all pods are ready or succeeded, observedGeneration: 1,
    reason: WaitForStart, status: 'False', type: PodsReady}
  resourceRequests:
  - name: main
    resources: {cpu: '2', nvidia.com/gpu: '6'}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-two-flavors-eb030
  namespace: team
  ownerReferences:
  - {kind: Job, name: two-flavors}
spec:
  active: true
  podSets:
  - count: 1
    name: main
    template:
      spec:
        containers:
        - name: main
          resources:
            limits: {nvidia.com/gpu: '4'}
    topologyRequest: {podIndexLabel: batch.kubernetes.io/job-completion-index}
  priority: 50
  priorityClassRef: {group: scheduling.k8s.io, kind: PriorityClass, name: urgent}
  queueName: gpus
status:
  admissionChecks:
  - {lastTransitionTime: '2027-01-02T11:50:33Z', message: '', name: capacity, state: Pending}
  conditions:
  - {lastTransitionTime: '2027-01-02T11:50:33Z', message: Not all pods are ready or succeeded, observedGeneration: 1,
    reason: WaitForStart, status: 'False', type: PodsReady}
  - {lastTransitionTime: '2027-01-02T11:50:33Z', message: 'couldn''t assign flavors to pod set main: insufficient
      quota for nvidia.com/gpu in flavor team-single, previously considered podsets requests (0) + current podset
      request (4) > maximum capacity (2), insufficient unused quota for nvidia.com/gpu in flavor team-quad, 4 more
      needed', observedGeneration: 1, reason: Pending, status: 'False', type: QuotaReserved}
  resourceRequests:
  - name: main
    resources: {nvidia.com/gpu: '4'}
