# What release 0.1.0 keeps in a cluster. Every later release must read all of it.
apiVersion: gpu-autoscale.io/v1alpha1
kind: GPUPool
metadata: {name: tuning, generation: 3}
spec:
  machineSets: [whole]
  minNodes: 1
  maxNodes: 4
  idleTimeout: 5m
  readyTimeout: 1h30m
  mode: GrowOnly
  paused: true
  replicasExempt: true
  steer: false
  spareGPUs: 2
  hourlyPrice: 5.5
  hourlyPrices: {whole: 4.25}
  wakeFor: {namespaces: [vision], podSelector: {matchLabels: {tier: training}}}
  schedule: [{days: [Mon, Fri], start: "08:00", end: "18:30", timeZone: Europe/Berlin, minNodes: 2}]
  node:
    gpus: 1
    allocatable: {cpu: 7500m}
    labels: {example.com/fabric: ib}
    devices: [{driver: gpu.nvidia.com, count: 1, attributes: {type: gpu}, capacity: {memory: 24Gi}}]
status:
  observedGeneration: 3
  mode: GrowOnly
  nodes: 1
  stages: {Fenced: 1}
  conditions: [{type: Ready, status: "True", reason: AsExpected, message: "", lastTransitionTime: "2027-01-15T07:00:00Z"}]
  lastDecision: {reason: ScaledUp, message: "MachineSet whole 0 -> 1", time: "2027-01-15T07:00:00Z"}
  memory:
    sets:
      whole:
        machines:
          whole-a: {stage: Fenced, since: 1799999990.5, requestedAt: 1799996400, usableAt: 1799997000, idleSince: 1799999000}
          whole-b: {stage: Failed, since: 1799999000, requestedAt: 1799997800, boughtFor: Gang, failure: Driver}
        learned:
          fingerprint: f030451e6cc2a332
          allocatable: {cpu: 47500, memory: 198794280960, nvidia.com/gpu: 4}
          labels: {nvidia.com/gpu.product: NVIDIA-A10G}
          taints: [{key: nvidia.com/gpu, value: present}]
          devices: [{driver: gpu.nvidia.com, attributes: {type: gpu}, capacity: {memory: 24Gi}}]
        usualSeconds: {Driver: 310, Provisioning: 240}
        backoff: {failures: 2, failedAt: 1799999000, until: 1800000600, cause: Driver, message: timed out, revision: 3/ab}
        contest: {reversals: 1, by: argocd-controller, undoneAt: 1799990000, poolGeneration: 3}
        resized: {before: 0, after: 1, at: 1799996400}
    refusals:
      - {workload: 6f1ed002ab559585, machineSet: whole, revision: 3/ab, message: too many volumes, expires: 1800003000}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gpu-autoscale-state, namespace: gpu-autoscale}
data:
  state.json: >-
    {"policy": {"maxGpus": 64, "maxHourlyCost": 200, "maxMonthlyCost": 90000, "minPodPriority": 0},
    "spend": {"amount": 1234.5, "hourly": 4.25, "at": 1799996400}}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: whole
  namespace: openshift-machine-api
  annotations:
    gpu-autoscale.io/removal: '{"machines":["whole-a"],"since":1799999990.5,"lowered":true}'
    gpu-autoscale.io/resized: '{"before":1,"after":0,"at":1799999994}'
spec: {replicas: 0, template: {spec: {providerSpec: {value: {kind: AWSMachineProviderConfig, instanceType: g5.12xlarge}}}}}
---
apiVersion: machine.openshift.io/v1beta1
kind: Machine
metadata:
  name: whole-a
  namespace: openshift-machine-api
  labels: {machine.openshift.io/cluster-api-machineset: whole}
  annotations:
    gpu-autoscale.io/usable-at: "2027-01-15T07:10:00Z"
    machine.openshift.io/delete-machine: gpu-autoscale.io
status: {phase: Running, nodeRef: {name: whole-a}}
---
apiVersion: v1
kind: Node
metadata:
  name: whole-a
  annotations: {gpu-autoscale.io/hold-until: "2027-01-15T10:00:00Z"}
spec:
  taints:
    - {key: gpu-autoscale.io/removing, effect: NoSchedule}
    - {key: gpu-autoscale.io/draining-1, effect: PreferNoSchedule}
