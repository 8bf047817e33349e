# Each project's copy of its own part of the record, which whoever may view the project may read.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuhistories.gpu-autoscale.io
spec:
  group: gpu-autoscale.io
  scope: Namespaced
  names: {kind: GPUHistory, listKind: GPUHistoryList, plural: gpuhistories, singular: gpuhistory}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The waits and runs of this project's GPU pods. Read it with `oc gpu-autoscale history`.
          type: object
          properties:
            record: {description: "JSON, compressed with gzip.", type: string, format: byte}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-autoscale-history
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [gpu-autoscale.io]
    resources: [gpuhistories]
    verbs: [get, list, watch]
