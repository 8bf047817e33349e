# What release 6f509cb stores beyond objects-v1alpha1.yaml. Its own encoders wrote the memory and the state.
apiVersion: gpu-autoscale.io/v1alpha1
kind: GPUPool
metadata: {name: serving, generation: 7}
spec:
  machineDeployments: [capi/gpus]
  maxNodes: 6
  consolidateAfter: 30m
  spareSlots:
  - {gpus: 4, count: 2, resource: nvidia.com/gpu}
  reservations:
  - {name: launch, start: '2027-01-16T08:00:00Z', end: '2027-01-16T18:00:00Z', minNodes: 3}
  wakeFor:
    podSelector:
      matchExpressions:
      - key: tier
        operator: NotIn
        values: [batch]
status:
  observedGeneration: 7
  mode: Scale
  dryRun: true
  minNodes: 0
  nodes: 2
  usable: 1
  onTheirWay: 0
  stages: {Fenced: 1, Failed: 1}
  gpus: 4
  gpusInUse: 0
  pendingPods: 1
  conditions:
  - {type: Ready, status: 'True', reason: AsExpected, message: '', lastTransitionTime: '2027-01-15T07:00:00Z'}
  - {type: AdviceOnly, status: 'True', reason: DryRun, message: this is a dry run, lastTransitionTime: '2027-01-15T07:00:00Z'}
  - {type: BackingOff, status: 'True', reason: BackingOff, message: in backoff, lastTransitionTime: '2027-01-15T07:00:00Z'}
  - {type: Limited, status: 'False', reason: WithinLimits, message: '', lastTransitionTime: '2027-01-15T07:00:00Z'}
  advice:
  - {machineSet: capi/gpus, replicas: 1, message: node group capi/gpus 2 -> 1, since: '2027-01-15T07:00:00Z'}
  heldNodes:
  - {node: gpus-a, reason: Cordoned, message: someone cordoned it, since: '2027-01-15T07:00:00Z', idleSince: '2027-01-15T07:00:00Z'}
  memory:
    sets:
      capi/gpus:
        machines:
          capi/gpus-a: {stage: Fenced, since: 1799999980, requestedAt: 1799991000, usableAt: 1799991600, idleSince: 1799999300,
            returningWorkload: 5d41402abc4b, podStartTimed: true}
          capi/gpus-b: {stage: Failed, since: 1799999700, requestedAt: 1799998200, boughtFor: Pod, failure: Driver, remade: 2,
            furthestStage: Driver, progressAt: 1799998500, updatingSince: 1799999800}
        learned:
          fingerprint: f030451e6cc2a332
          allocatable: {cpu: 47500, nvidia.com/gpu: 4}
          labels: {nvidia.com/gpu.product: NVIDIA-A10G}
          taints:
          - {key: nvidia.com/gpu, value: present, effect: NoExecute, timeAdded: '2027-01-15T05:00:00Z'}
          devices:
          - driver: gpu.nvidia.com
            name: gpu-0
            pool: node
            attributes: {type: gpu}
            capacity: {memory: 24Gi}
            presumed: true
        usualSeconds: {Provisioning: 240, Driver: 310}
        podStart: {imagePull: 95, startUp: 40}
        backoff: {failures: 2, failedAt: 1799999700, until: 1800000300, cause: Quota, message: vCPU limit, revision: 7/ab}
        healthBackoff: {failures: 3, failedAt: 1799999400, until: 1800003000, cause: GpuFault, message: XID 79, revision: 7/ab}
        contest: {reversals: 1, by: argocd-controller, undoneAt: 1799995000, poolGeneration: 7}
        resized: {before: 1, after: 2, at: 1799998200}
        template: {fingerprint: ab, since: 1799913600, altered: true}
        consolidation:
          movableSince: {capi/gpus-a: 1799998000}
          drain:
            machine: capi/gpus-a
            since: 1799999975
            deadline: 1800000608
            workloads: {7d793037a076: 2}
            taintedAt: 1799999980
            evicting: true
          leftAloneUntil: {7d793037a076: 1800002408}
          failures: 2
          backoffUntil: 1800003600
    refusals:
    - {workload: 6f1ed002ab559585, machineSet: capi/gpus, revision: 7/ab, message: too many volumes, expires: 1800001100,
      refusedAt: 1799999900, count: 2}
---
apiVersion: gpu-autoscale.io/v1alpha1
kind: GPUPool
metadata: {name: hosted}
spec:
  nodePools: [clusters/gpus]
  maxNodes: 2
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-autoscale-state
  labels: {app.kubernetes.io/name: gpu-autoscale}
  namespace: gpu-autoscale
data: {state.json: '{"policy":{"maxGpus":64},"spend":{"amount":12.5,"hourly":4.25,"at":1799996400},"dryRun":true,"health":{"gpus-a":{"gpus":3,"losses":[1799999100,1799999500],"allUnhealthySince":1799999550,"rejections":[{"uid":"uid-1","at":1799999600,"message":"Allocate
    failed"}],"dismissedUntil":1799999200,"pressureSince":1799999650,"evicted":true,"unhealthySince":1799999660,"taintedAt":1799999670,"firstWorkAt":1799992000}},"evictions":[{"workload":"9af5d9e58e92459c","count":2,"lastAt":1799999680,"until":1800000880,"expires":1800086080,"resource":"ephemeral-storage","message":"The
    node was low on resource: ephemeral-storage."}]}'}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: gpus-a
  namespace: capi
  labels: {cluster.x-k8s.io/deployment-name: gpus}
  annotations: {gpu-autoscale.io/usable-at: '2027-01-15T05:40:00Z', cluster.x-k8s.io/delete-machine: gpu-autoscale.io}
---
apiVersion: v1
kind: Node
metadata: {name: gpus-a}
spec:
  taints:
  - {key: gpu-autoscale.io/unhealthy, effect: NoSchedule}
  - {key: gpu-autoscale.io/draining-1, effect: PreferNoSchedule}
  - {key: gpu-autoscale.io/draining-2, effect: PreferNoSchedule}
  - {key: gpu-autoscale.io/draining-3, effect: PreferNoSchedule}
