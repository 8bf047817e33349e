apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-cluster-api
  namespace: openshift-cluster-api
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinesets, machines]
    verbs: [list, watch]
  # What a new node will offer.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"] # each provider has a kind of its own
    verbs: [list, watch]
  # Replicas, and the delete annotation on the Machine that is to be removed. A MachineSet is scaled only if it has no
  # owner, as when OpenShift has handed it over from the Machine API.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machines]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-cluster-api
  namespace: openshift-cluster-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-cluster-api}
subjects:
  - {kind: ServiceAccount, name: gpu-autoscale, namespace: gpu-autoscale}
