apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpupools.gpu-autoscale.io
spec:
  group: gpu-autoscale.io
  scope: Cluster
  names:
    kind: GPUPool
    listKind: GPUPoolList
    plural: gpupools
    singular: gpupool
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: Min, type: integer, jsonPath: .spec.minNodes}
        - {name: Max, type: integer, jsonPath: .spec.maxNodes}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Usable, type: integer, jsonPath: .status.usable}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: In use, type: integer, jsonPath: .status.gpusInUse}
        - {name: Pending, type: integer, jsonPath: .status.pendingPods}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Paused, type: boolean, priority: 1, jsonPath: .spec.paused}
        - {name: Last decision, type: string, priority: 1, jsonPath: .status.lastDecision.message}
        - {name: Advice, type: string, priority: 1, jsonPath: '.status.advice[0].message'}
      schema:
        openAPIV3Schema:
          description: >-
            A GPUPool names the node groups that gpu-autoscale may scale up for Pending GPU pods, and scale down when
            their nodes are idle.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            # Generated from codec/ours/pool_spec.py by `make reference`.
            spec:
              description: The pool's node groups, limits and timeouts. It needs one of machineSets, machineDeployments
                and nodePools.
              type: object
              required:
              - maxNodes
              properties:
                maxNodes:
                  description: The most nodes, those on their way included. Lowering it removes no busy node.
                  type: integer
                  minimum: 0
                  maximum: 100000
                machineSets:
                  description: MachineSets in openshift-machine-api. Their order breaks ties.
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 253
                  maxItems: 100
                  minItems: 1
                  x-kubernetes-validations:
                  - rule: self.all(name, self.exists_one(other, other == name))
                    message: a name is given twice
                  x-kubernetes-list-type: atomic
                machineDeployments:
                  description: Cluster API MachineDeployments, or MachineSets with no owner, as namespace/name.
                  type: array
                  items:
                    type: string
                    maxLength: 317
                    pattern: ^[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*$
                  maxItems: 100
                  minItems: 1
                  x-kubernetes-validations:
                  - rule: self.all(name, self.exists_one(other, other == name))
                    message: a name is given twice
                  x-kubernetes-list-type: atomic
                nodePools:
                  description: HyperShift NodePools, as namespace/name. Each scales down only to zero.
                  type: array
                  items:
                    type: string
                    maxLength: 317
                    pattern: ^[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*$
                  maxItems: 100
                  minItems: 1
                  x-kubernetes-validations:
                  - rule: self.all(name, self.exists_one(other, other == name))
                    message: a name is given twice
                  x-kubernetes-list-type: atomic
                minNodes:
                  description: The fewest nodes to keep, over all of the pool's node groups.
                  type: integer
                  default: 0
                  minimum: 0
                  maximum: 100000
                idleTimeout:
                  description: How long a node may run no GPU pod before it is removed.
                  type: string
                  maxLength: 32
                  default: 10m
                  x-kubernetes-validations:
                  - rule: self.matches('^(0|([0-9]{1,9}([.][0-9]{1,9})?(ms|[wdhms])){1,6})$')
                    message: must be a duration such as 90s, 10m or 1h30m
                readyTimeout:
                  description: How long a new machine may go without reaching a further stage, and a node may be without
                    its GPUs. The whole bring-up may take three times as long. When unset it is 20m, and 1h on bare
                    metal.
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                  - rule: self.matches('^(0|([0-9]{1,9}([.][0-9]{1,9})?(ms|[wdhms])){1,6})$')
                    message: must be a duration such as 90s, 10m or 1h30m
                  - rule: self.matches('[1-9]')
                    message: must be longer than zero
                mode:
                  description: Advise only says what it would do. GrowOnly scales up and never down. Scale does both.
                    When unset it is Scale on a platform that is known to be virtual, and GrowOnly elsewhere and for
                    prepaid capacity.
                  type: string
                  enum:
                  - Advise
                  - GrowOnly
                  - Scale
                paused:
                  description: While true, the pool scales neither up nor down.
                  type: boolean
                replicasExempt:
                  description: Declares that Argo CD or Flux leaves spec.replicas alone. Until then, we only advise
                    on theirs.
                  type: boolean
                steer:
                  description: Whether taints send new pods to the nodes that will stay. True when unset.
                  type: boolean
                consolidateAfter:
                  description: 'Empty a node whose GPU pods have all fitted on nodes that stay for this long, by evicting
                    them. Each must say cluster-autoscaler.kubernetes.io/safe-to-evict: "true". When unset, no GPU
                    pod is ever moved.'
                  type: string
                  maxLength: 32
                  x-kubernetes-validations:
                  - rule: self.matches('^(0|([0-9]{1,9}([.][0-9]{1,9})?(ms|[wdhms])){1,6})$')
                    message: must be a duration such as 90s, 10m or 1h30m
                  - rule: self.matches('[1-9]')
                    message: must be more than zero; to turn consolidation off, remove the field
                spareGPUs:
                  description: GPUs, or slices, to keep free.
                  type: integer
                  minimum: 0
                  maximum: 100000
                spareSlots:
                  description: Room to keep free on single nodes, on top of spareGPUs.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required:
                    - gpus
                    properties:
                      gpus:
                        description: The GPUs, or slices, that one slot has on one node.
                        type: integer
                        minimum: 1
                        maximum: 1024
                      count:
                        description: How many such slots to keep.
                        type: integer
                        default: 1
                        minimum: 0
                        maximum: 1000
                      resource:
                        description: Such as nvidia.com/mig-3g.20gb. When unset it is nvidia.com/gpu, or else the
                          pool's first accelerator.
                        type: string
                        maxLength: 317
                        pattern: ^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*$
                hourlyPrice:
                  description: Of one node. The cheapest are added first, and removed last.
                  type: number
                  minimum: 0
                hourlyPrices:
                  description: By node group, in place of hourlyPrice.
                  type: object
                  maxProperties: 100
                  additionalProperties:
                    type: number
                    minimum: 0
                groups:
                  description: 'By node group: limits on its size and its time.'
                  type: object
                  maxProperties: 100
                  additionalProperties:
                    type: object
                    properties:
                      maxNodes:
                        description: The most nodes in this group, such as a reservation's size.
                        type: integer
                        minimum: 0
                        maximum: 100000
                      from:
                        description: No node is added before this time.
                        type: string
                        format: date-time
                      until:
                        description: When its capacity ends. In time before that, it stops growing, takes no new pods,
                          and warns its own.
                        type: string
                        format: date-time
                    x-kubernetes-validations:
                    - rule: '!has(self.from) || !has(self.until) || self.from < self.until'
                      message: until must be after from
                wakeFor:
                  description: Limits the pods that may trigger a scale-up. Only taints keep others off its nodes.
                  type: object
                  properties:
                    namespaces:
                      description: Only pods in these namespaces. All of them when empty.
                      type: array
                      maxItems: 1000
                      items:
                        type: string
                        minLength: 1
                        maxLength: 63
                    podSelector:
                      description: Only pods with these labels.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                          description: Labels that the pod must have.
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                                description: The label.
                              operator:
                                type: string
                                description: How it relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                                description: For In and NotIn.
                            x-kubernetes-validations:
                            - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                              message: In and NotIn need values, and Exists and DoesNotExist take none
                          description: Requirements that its labels must all meet.
                          maxItems: 100
                      x-kubernetes-map-type: atomic
                schedule:
                  description: Weekly windows with a higher minNodes. Nodes are added in time.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required:
                    - start
                    - end
                    - minNodes
                    properties:
                      start:
                        description: Local time at which it opens, such as "08:00".
                        type: string
                        pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      end:
                        description: 'When it closes: the next day, if not after start.'
                        type: string
                        pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      minNodes:
                        description: The fewest nodes to have while the window is open.
                        type: integer
                        minimum: 0
                        maximum: 100000
                      days:
                        description: The days on which it opens. All when empty.
                        type: array
                        maxItems: 7
                        items:
                          type: string
                          enum:
                          - Mon
                          - Tue
                          - Wed
                          - Thu
                          - Fri
                          - Sat
                          - Sun
                      timeZone:
                        description: Such as Europe/Berlin.
                        type: string
                        minLength: 1
                        maxLength: 64
                        default: UTC
                reservations:
                  description: Single such windows, as `reserve` writes them. The highest counts.
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required:
                    - name
                    - start
                    - end
                    - minNodes
                    properties:
                      name:
                        description: What status and Events call it.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      start:
                        description: When the nodes must be usable, such as 2027-03-02T08:00:00Z.
                        type: string
                        format: date-time
                      end:
                        description: When they may go. A reservation that has ended has no effect.
                        type: string
                        format: date-time
                      minNodes:
                        description: The fewest nodes to have in that time. maxNodes still applies.
                        type: integer
                        minimum: 0
                        maximum: 100000
                    x-kubernetes-validations:
                    - rule: self.start < self.end
                      message: end must be after start
                    - rule: self.start.getFullYear() >= 2000 && self.end.getFullYear() < 2900
                      message: check the year
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                  - name
                node:
                  description: What a usable node offers. It outranks what is worked out, and what is learned.
                  type: object
                  properties:
                    allocatable:
                      description: 'Such as {cpu: 47500m, nvidia.com/gpu: 4}.'
                      type: object
                      maxProperties: 100
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf:
                        - type: integer
                        - type: string
                        minimum: 0
                        pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    labels:
                      description: Labels that the node will have, such as nvidia.com/gpu.product.
                      type: object
                      additionalProperties:
                        type: string
                    gpus:
                      description: Physical GPUs in one node, as counted by the GPU cap.
                      type: integer
                      minimum: 1
                      maximum: 1024
                    devices:
                      description: What it will publish in ResourceSlices.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required:
                        - driver
                        properties:
                          driver:
                            description: The DRA driver, such as gpu.nvidia.com.
                            type: string
                            minLength: 1
                          count:
                            description: How many such devices one node has.
                            type: integer
                            default: 1
                            minimum: 1
                            maximum: 1024
                          attributes:
                            description: Attributes that selectors may test.
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          capacity:
                            description: 'Capacities that selectors may test, such as {memory: 80Gi}.'
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf:
                              - type: integer
                              - type: string
                              minimum: 0
                              pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
              x-kubernetes-validations:
              - rule: '[has(self.machineSets), has(self.machineDeployments), has(self.nodePools)].exists_one(set,
                  set)'
                message: give exactly one of machineSets, machineDeployments and nodePools
              - rule: '!has(self.minNodes) || self.minNodes <= self.maxNodes'
                message: minNodes must not be above maxNodes
                fieldPath: .minNodes
              - rule: '!has(self.schedule) || self.schedule.all(window, window.minNodes <= self.maxNodes)'
                message: a window's minNodes must not be above maxNodes
                fieldPath: .schedule
              - rule: '!has(self.hourlyPrices) || self.hourlyPrices.all(name, has(self.machineSets) && name in self.machineSets
                  || has(self.machineDeployments) && name in self.machineDeployments || has(self.nodePools) && name
                  in self.nodePools)'
                message: every key must be one of machineSets, machineDeployments or nodePools
                fieldPath: .hourlyPrices
              - rule: '!has(self.groups) || self.groups.all(name, has(self.machineSets) && name in self.machineSets
                  || has(self.machineDeployments) && name in self.machineDeployments || has(self.nodePools) && name
                  in self.nodePools)'
                message: every key must be one of machineSets, machineDeployments or nodePools
                fieldPath: .groups
            status:
              description: What the scaler last saw and decided.
              type: object
              properties:
                observedGeneration: {description: The generation of the spec that this status is for., type: integer}
                mode: {description: The mode in force., type: string}
                dryRun: {description: Whether a dry run wrote this status., type: boolean}
                minNodes: {description: 'The minimum in force, schedule and reservations included.', type: integer}
                nodes: {description: Machines in every stage., type: integer}
                usable: {description: Nodes that offer their GPUs., type: integer}
                onTheirWay: {description: Machines that are requested and not yet usable., type: integer}
                gpus: {description: 'GPUs, or slices, on usable nodes.', type: integer}
                gpusInUse: {description: 'GPUs, or slices, that pods hold.', type: integer}
                pendingPods: {description: Pods that wait for this pool., type: integer}
                stages:
                  description: Machines by stage.
                  type: object
                  additionalProperties: {type: integer}
                conditions:
                  description: >-
                    Ready is False when something needs fixing, such as a missing MachineSet. AdviceOnly, BackingOff
                    and Limited say why the pool may not scale up. A message is worded as of its lastTransitionTime.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: 'Ready, AdviceOnly, BackingOff or Limited.', type: string}
                      status: {description: Whether the condition is met., type: string, enum: ['True', 'False', Unknown]}
                      reason: &reason {description: A stable code for programs., type: string}
                      message: &message {description: The reason in words., type: string}
                      lastTransitionTime: {description: When it last changed., type: string, format: date-time}
                lastDecision:
                  description: The last change of replicas that was made.
                  type: object
                  properties:
                    time: {description: When it was made., type: string, format: date-time}
                    reason: *reason
                    message: *message
                advice:
                  description: Changes of replicas that would be made if the pool were allowed to.
                  type: array
                  items:
                    type: object
                    properties:
                      machineSet: {description: The MachineSet., type: string}
                      replicas: {description: The replicas that it should have., type: integer}
                      message: {description: Why it is advised., type: string}
                      since: {description: When this was first advised., type: string, format: date-time}
                heldNodes:
                  description: Nodes that run no GPU work, and what keeps each.
                  type: array
                  items:
                    type: object
                    properties:
                      node: {description: The node., type: string}
                      reason: *reason
                      message: *message
                      since: {description: Since when this has held it., type: string, format: date-time}
                      idleSince: {description: Since when it has run no GPU work., type: string, format: date-time}
                memory:
                  description: >-
                    The scaler's own state, kept here so that it survives a restart. For each MachineSet it has the
                    learned node shape, backoff, and each machine's stage and timestamps. It also lists the workloads
                    that the scheduler refused.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
