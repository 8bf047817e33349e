# The advisor's permissions. The scaler adds its writes to these same roles, so applying ../advisor again revokes them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-autoscale
  namespace: gpu-autoscale
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-autoscale
rules:
  - apiGroups: [gpu-autoscale.io]
    resources: [gpupools]
    verbs: [list, watch]
  - apiGroups: [gpu-autoscale.io]
    resources: [gpupools/status]
    verbs: [patch]
  - apiGroups: [gpu-autoscale.io]
    resources: [gpuhistories]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

  # Whether a pod fits a node, and whether it may be moved.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list, watch]

  # What a new node will offer.
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies, gpuclusters]
    verbs: [list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [kubeletconfigs]
    verbs: [list, watch]

  # Gangs, whose pods must all start together. None of these APIs has to be installed.
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-autoscale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-autoscale}
subjects:
  - {kind: ServiceAccount, name: gpu-autoscale, namespace: gpu-autoscale}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-machines
  namespace: openshift-machine-api
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machinesets, machines]
    verbs: [list, watch]
  - apiGroups: [autoscaling.openshift.io]
    resources: [machineautoscalers]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-machines
  namespace: openshift-machine-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-machines}
subjects:
  - {kind: ServiceAccount, name: gpu-autoscale, namespace: gpu-autoscale}
---
# MIG layouts and GPU sharing. If the GPU Operator lives elsewhere, see docs/install.md. A vGPU licence token may be
# here too, so viewers get only those settings, from the scaler's state.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-gpu-config
  namespace: nvidia-gpu-operator
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-gpu-config
  namespace: nvidia-gpu-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-gpu-config}
subjects:
  - {kind: ServiceAccount, name: gpu-autoscale, namespace: gpu-autoscale}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-state
  namespace: gpu-autoscale
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
    resourceNames: [gpu-autoscale, gpu-autoscale-advisor]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # which RBAC cannot limit by name
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, patch]
    resourceNames: [gpu-autoscale-state]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [patch]
    resourceNames: [gpu-autoscale-summary]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [update]
    resourceNames: [gpu-autoscale-record]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, delete] # the record's closed parts are named after their content
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-state
  namespace: gpu-autoscale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-state}
subjects:
  - {kind: ServiceAccount, name: gpu-autoscale, namespace: gpu-autoscale}
