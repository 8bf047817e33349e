# Lets every logged-in user read the summary of the pools, and the Leases that say whether it is fresh. See docs/running.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-summary
  namespace: gpu-autoscale
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
    resourceNames: [gpu-autoscale-summary]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
    resourceNames: [gpu-autoscale, gpu-autoscale-advisor]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-summary
  namespace: gpu-autoscale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-summary}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
