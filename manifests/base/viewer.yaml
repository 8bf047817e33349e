# What the plugin's status, why, plan, fit, doctor and ui read. It grants no write, no logs and no Secrets, and nobody
# has it until you run: oc adm groups new gpu-autoscale-viewers <user>...
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-autoscale-viewer
rules:
  - apiGroups: [gpu-autoscale.io]
    resources: [gpupools]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, events, persistentvolumes, persistentvolumeclaims, podtemplates]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config, config-deployment]  # Kueue's and Knative's settings
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [get, list, watch]
  - apiGroups: [machine.openshift.io]
    resources: [machinesets, machines]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machines, clusters]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinetemplates, azuremachinetemplates, gcpmachinetemplates, vspheremachinetemplates]
    verbs: [get, list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [kubeletconfigs]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.openshift.io]
    resources: [clusterautoscalers, machineautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies, gpuclusters]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, notebooks]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, clusterqueues, localqueues, resourceflavors, cohorts, admissionchecks]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [provisioningrequestconfigs, topologies, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch]
  - apiGroups: [quota.openshift.io]
    resources: [clusterresourcequotas, appliedclusterresourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [config.openshift.io]
    resources: [schedulers]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [serving.knative.dev]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices, servingruntimes, clusterservingruntimes, llminferenceservices, llminferenceserviceconfigs]
    verbs: [get, list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes, clustertrainingruntimes]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.opendatahub.io]
    resources: [hardwareprofiles]
    verbs: [get, list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, raycronjobs, rayservices]
    verbs: [get, list, watch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get, list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-autoscale-viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-autoscale-viewer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-autoscale-viewers}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-autoscale-viewer
  namespace: gpu-autoscale
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-autoscale-viewer
  namespace: gpu-autoscale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-autoscale-viewer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-autoscale-viewers}
