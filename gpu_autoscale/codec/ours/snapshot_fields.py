"""The fields that a snapshot file keeps of each kind.

It is an allowlist, so that a field which nobody thought of, and which may hold a secret, is left out.
"""

from typing import Any

from gpu_autoscale.codec.cluster_api.infrastructure import INFRASTRUCTURE, InfrastructureSpec
from gpu_autoscale.codec.core.node_health import NVSENTINEL_QUARANTINE
from gpu_autoscale.codec.gpu import pod_gpus
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.machine_api.provider_specs import ProviderSpec
from gpu_autoscale.codec.plugin import workload_kinds
from gpu_autoscale.codec.workloads import admission
from gpu_autoscale.codec.workloads.kserve import MODEL_KEYS

Object = dict[str, Any]

# By prefix.
_ANNOTATIONS = (
    "gpu-autoscale.io/",
    pod_gpus.FRACTION,
    pod_gpus.FRACTION_MEMORY,
    pod_gpus.CDI_ANNOTATIONS,
    "machine.openshift.io/",
    "autoscaling.openshift.io/",
    "autoscaling.x-k8s.io/",
    "cluster-autoscaler.kubernetes.io/",
    "capacity.cluster-autoscaler.kubernetes.io/",
    "cluster.x-k8s.io/paused",
    "cluster.x-k8s.io/delete-machine",
    "cluster.x-k8s.io/machine",
    "cluster.x-k8s.io/cluster-namespace",
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-",
    "hypershift.openshift.io/nodePool",
    "machineconfiguration.openshift.io/currentConfig",
    "machineconfiguration.openshift.io/desiredConfig",
    "machineconfiguration.openshift.io/state",
    "kubernetes.io/config.mirror",
    NVSENTINEL_QUARANTINE,
    admission.NODE_SELECTOR,
    admission.DEFAULT_TOLERATIONS,
    "kueue.x-k8s.io/",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/group-name",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "hive.openshift.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "pv.kubernetes.io/bind-completed",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
    "serving.knative.dev/progress-deadline",
    "serving.kserve.io/deploymentMode",
    "serving.kserve.io/stop",
    "serving.kserve.io/gpu-resource-types",
    "serving.kserve.io/exp-dra-device-class",
    "multinode/executor-backend",
    "kubeflow-resource-stopped",
    "opendatahub.io/hardware-profile-",
    "leaderworkerset.sigs.k8s.io/",
)


def _fields(names: str, **nested: Any) -> Object:
    """A tree of what to keep. None keeps all below it, `*` stands for any key, and a list is kept item by item."""
    return dict.fromkeys(names.split()) | nested


_META = _fields(
    "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels annotations",
    ownerReferences=_fields("apiVersion kind name uid controller"),
)
_CONDITIONS = _fields("type status reason message lastTransitionTime")
# `_keep` drops almost all of `env`.
_CONTAINER = _fields("name image resources ports restartPolicy env", securityContext=_fields("privileged"))
_STATE = {"*": _fields("reason startedAt finishedAt")}
_CONTAINER_STATUS = _fields("name restartCount resources allocatedResources", state=_STATE, lastState=_STATE)
_POD_SPEC = _fields(
    "resources overhead nodeName nodeSelector affinity tolerations topologySpreadConstraints hostNetwork "
    "resourceClaims priority priorityClassName schedulerName schedulingGates "
    "runtimeClassName activeDeadlineSeconds terminationGracePeriodSeconds",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    ephemeralContainers=_CONTAINER,
    volumes=_fields(
        "name persistentVolumeClaim hostPath emptyDir",
        ephemeral={"volumeClaimTemplate": {"spec": _fields("storageClassName accessModes")}},
    ),
)
_TEMPLATE = {"metadata": _META, "spec": _POD_SPEC}
# One tree for every workload and runtime. They nest pod templates at any depth, so it refers to itself.
_WORKLOAD = _POD_SPEC | _fields(
    "apiVersion kind name path labels annotations replicas minReplicas maxReplicas parallelism completions suspend "
    "size numOfHosts minAvailable dependsOn startupPolicy schedulingPolicy clusterSelector runtimeRef numNodes "
    "resourcesPerNode runLauncherAsNode targetJobs runtime modelFormat protocolVersion protocolVersions disabled "
    "multiModel supportedModelFormats tensorParallelSize pipelineParallelSize baseRefs",
    metadata=_META,
)
_NESTING = _fields(
    "spec template jobTemplate replicatedJobs tasks components podSets runPolicy elasticPolicy headGroupSpec "
    "workerGroupSpecs rayClusterSpec rayClusterConfig leaderWorkerTemplate leaderTemplate workerTemplate trainer "
    "mlPolicy mpi runtimePatches trainingRuntimeSpec podTemplateOverrides podSpecOverrides predictor transformer "
    "explainer workerSpec worker prefill scaling"
)
_WORKLOAD |= dict.fromkeys((*_NESTING, *MODEL_KEYS), _WORKLOAD)
_WORKLOAD |= {
    f"{name}ReplicaSpecs": {"*": _WORKLOAD} for name in ("pytorch", "mpi", "tf", "xgb", "paddle", "jax", "mx")
}
# A controller's message can quote the pod that it failed to create.
_WORKLOAD_STATUS = _fields("deploymentMode jobDeploymentStatus phase", conditions=_fields("type status reason"))
_PROVIDER = {
    "value": dict.fromkeys(ProviderSpec.__struct_encode_fields__)
    | {"disks": _fields("boot sizeGb"), "osDisk": _fields("diskSizeGB")}
    | {"blockDevices": _fields("deviceName", ebs=_fields("volumeSize"))}
}
_MACHINE_SPEC = _fields("taints authoritativeAPI providerID", metadata=_META, providerSpec=_PROVIDER)
_OPERAND = _fields("enabled", config=_fields("name default"), serviceMonitor=_fields("enabled"))
_DEVICE_REQUESTS = {"devices": _fields("requests constraints")}
_MANAGED_META = _META | {"managedFields": _fields("manager operation time", fieldsV1={"f:spec": {"f:replicas": {}}})}
_REQUEST_PARAMETERS = _fields("noRetry processorInstance ValidUntilSeconds")
_SHARED_QUOTA = {"spec": _fields("quota"), "status": _fields("total", namespaces=_fields("namespace"))}
KEPT: dict[str, Object] = {
    "Pod": {
        "metadata": _META | {"managedFields": {"fieldsV1": {"f:spec": {"f:nodeName": {}}}}},
        "spec": _POD_SPEC,
        "status": _fields(
            "phase reason startTime nominatedNodeName resourceClaimStatuses",
            conditions=_CONDITIONS,
            containerStatuses=_CONTAINER_STATUS,
            initContainerStatuses=_CONTAINER_STATUS,
        ),
    },
    "Node": {
        "spec": _fields("taints unschedulable providerID"),
        "status": _fields("capacity allocatable", nodeInfo=_fields("kubeletVersion"), conditions=_CONDITIONS),
    },
    "MachineSet": {
        "metadata": _MANAGED_META,
        "spec": _fields("replicas deletePolicy paused authoritativeAPI", template={"spec": _MACHINE_SPEC}),
        "status": _fields("authoritativeAPI", conditions=_CONDITIONS),
    },
    "Machine": {
        "spec": _MACHINE_SPEC,
        "status": _fields(
            "phase nodeRef errorReason errorMessage", conditions=_CONDITIONS, providerStatus={"conditions": _CONDITIONS}
        ),
    },
    "ClusterPolicy": {
        "spec": _fields(
            "mig sandboxWorkloads",
            daemonsets=_fields("tolerations"),
            migManager=_OPERAND,
            devicePlugin=_OPERAND,
            dcgmExporter=_OPERAND,
        ),
        "status": _fields("state namespace", conditions=_CONDITIONS),
    },
    "KubeletConfig": {
        "spec": _fields(
            "autoSizingReserved machineConfigPoolSelector",
            kubeletConfig=_fields("maxPods podsPerCore systemReserved kubeReserved evictionHard"),
        )
    },
    "DaemonSet": {"spec": {"template": _TEMPLATE}},
    "PodTemplate": {"template": _TEMPLATE},
    "PersistentVolumeClaim": {
        "spec": _fields("volumeName storageClassName accessModes resources"),
        "status": _fields("phase"),
    },
    "PersistentVolume": {
        "spec": _fields(
            "nodeAffinity local hostPath storageClassName accessModes capacity claimRef", csi=_fields("driver")
        ),
        "status": _fields("phase"),
    },
    "StorageClass": _fields("provisioner volumeBindingMode allowedTopologies"),
    "CSINode": {"spec": {"drivers": _fields("name allocatable")}},
    "GPUCluster": {"spec": {"daemonsets": _fields("tolerations")}, "status": _fields("state namespace")},
    "DeviceClass": {"spec": _fields("selectors extendedResourceName")},
    "ResourceClaim": {
        "spec": _DEVICE_REQUESTS,
        "status": _fields("reservedFor", allocation=_fields("nodeSelector", devices=_fields("results"))),
    },
    "ResourceClaimTemplate": {"spec": {"spec": _DEVICE_REQUESTS}},
    **{
        kind.name: {"spec": _WORKLOAD, "status": _WORKLOAD_STATUS}
        for kind in (*workload_kinds.WORKLOADS, *workload_kinds.RUNTIMES)
    },
    "HardwareProfile": {"spec": _fields("identifiers scheduling")},
    "RuntimeClass": _fields("overhead scheduling"),
    "Job": {
        "spec": _WORKLOAD | _fields("backoffLimit backoffLimitPerIndex podFailurePolicy activeDeadlineSeconds"),
        "status": _fields("failed succeeded uncountedTerminatedPods", conditions=_CONDITIONS),
    },
    "ProvisioningRequest": {
        "spec": _fields("provisioningClassName podSets", parameters=_REQUEST_PARAMETERS),
        "status": {"conditions": _CONDITIONS},
    },
    "ProvisioningRequestConfig": {
        "spec": _fields("provisioningClassName managedResources", parameters=_REQUEST_PARAMETERS)
    },
    "Topology": {"spec": _fields("levels")},
    "WorkloadPriorityClass": _fields("value"),
    "Workload": {
        "spec": _fields(
            "queueName priority active", podSets=_fields("name count minCount topologyRequest", template=_TEMPLATE)
        ),
        "status": _fields(
            "admission requeueState", conditions=_CONDITIONS, admissionChecks=_fields("name state message")
        ),
    },
    "VerticalPodAutoscaler": {"spec": _fields("targetRef updatePolicy")},
    "Event": _fields("involvedObject type reason message source reportingComponent lastTimestamp eventTime series"),
    "Namespace": {},
    "Scheduler": {"spec": _fields("defaultNodeSelector")},
    "HorizontalPodAutoscaler": {"spec": _fields("scaleTargetRef maxReplicas")},
    "ScaledObject": {"spec": _fields("scaleTargetRef maxReplicaCount")},
    "ClusterResourceQuota": _SHARED_QUOTA,
    "AppliedClusterResourceQuota": _SHARED_QUOTA,
    "AdmissionCheck": {"spec": _fields("controllerName parameters")},
    "PriorityClass": _fields("value"),
    "ConfigMap": _fields("data"),
    **{
        name: _fields("spec status")  # these have no field for anything private
        for name in (
            "GPUPool",
            "MachineAutoscaler",
            "ClusterAutoscaler",
            "PodDisruptionBudget",
            "PodGroup",
            "Lease",
            "ResourceSlice",
            "ResourceFlavor",
            "ClusterQueue",
            "LocalQueue",
            "Cohort",
            "ResourceQuota",
            "LimitRange",
        )
    },
}


_FAILURE = _fields("failureReason failureMessage", conditions=_CONDITIONS)
_CLUSTER_API_STATUS = _FAILURE | _fields("phase nodeRef", v1beta2=_FAILURE, deprecated={"v1beta1": _FAILURE})
_CLUSTER_API_MACHINE = _fields(
    "version failureDomain taints providerID",
    infrastructureRef=_fields("kind name"),
    bootstrap=_fields("dataSecretName", configRef=_fields("kind name")),
)
_CLUSTER_API_GROUP = {
    "metadata": _MANAGED_META,
    "spec": _fields("clusterName replicas", template={"metadata": _META, "spec": _CLUSTER_API_MACHINE}),
    "status": _CLUSTER_API_STATUS,
}
_INFRASTRUCTURE = dict.fromkeys(InfrastructureSpec.__struct_encode_fields__) | {
    "rootVolume": _fields("size"),
    "osDisk": _fields("diskSizeGB"),
}
_MACHINE_TEMPLATE = {"spec": {"template": {"spec": _INFRASTRUCTURE}}, "status": _fields("capacity nodeInfo")}
_NODE_POOL_PLATFORM = _fields(
    "type",
    aws=_fields("instanceType subnet", rootVolume=_fields("size"), placement=_fields("marketType capacityReservation")),
    azure=_fields("vmSize availabilityZone", osDisk=_fields("sizeGiB")),
    gcp=_fields("machineType zone provisioningModel", bootDisk=_fields("diskSizeGB")),
    kubevirt=_fields("compute hostDevices"),
)
# By resource, because Cluster API has kinds of the same names as the Machine API's.
KEPT_BY_RESOURCE: dict[str, Object] = {
    "machinedeployments.cluster.x-k8s.io": _CLUSTER_API_GROUP,
    "machinesets.cluster.x-k8s.io": _CLUSTER_API_GROUP,
    "machines.cluster.x-k8s.io": {"spec": _CLUSTER_API_MACHINE, "status": _CLUSTER_API_STATUS},
    "clusters.cluster.x-k8s.io": {
        "spec": _fields("paused", topology={"workers": {"machineDeployments": _fields("name replicas")}})
    },
    "nodepools.hypershift.openshift.io": {
        "metadata": _MANAGED_META,
        "spec": _fields(
            "clusterName replicas autoScaling pausedUntil arch nodeLabels taints", platform=_NODE_POOL_PLATFORM
        ),
        "status": {"conditions": _CONDITIONS},
    },
}


def allowed_fields(kind: Kind, found: Object) -> Object:
    own = _MACHINE_TEMPLATE if kind.group == INFRASTRUCTURE else KEPT_BY_RESOURCE.get(kind.resource) or KEPT[kind.name]
    kept: Object = _keep(found, {"metadata": _META} | own)
    return kept


def _keep(value: Any, tree: Object | None) -> Any:
    if tree is None:
        return value
    if isinstance(value, list):
        return [_keep(item, tree) for item in value if isinstance(item, dict)]
    if not isinstance(value, dict):
        return None
    kept = {key: _keep(item, tree.get(key, tree.get("*"))) for key, item in value.items() if key in tree or "*" in tree}
    if isinstance(kept.get("annotations"), dict):
        kept["annotations"] = {key: text for key, text in kept["annotations"].items() if key.startswith(_ANNOTATIONS)}
    if "env" in kept:
        kept["env"] = _visible_devices_only(kept["env"]) or None
    return {key: item for key, item in kept.items() if item is not None}


def _visible_devices_only(env: Any) -> list[Object]:
    """Variables can hold secrets. These few make a pod GPU work, and all that is kept is whether they list devices."""
    if not isinstance(env, list):
        return []
    kept = []
    for variable in env:
        if isinstance(variable, dict) and str(variable.get("name")) in pod_gpus.VISIBLE_DEVICES:
            lists_devices = variable.get("valueFrom") or (variable.get("value") or "") not in pod_gpus.NO_DEVICES
            kept.append({"name": variable["name"], "value": "all" if lists_devices else "void"})
    return kept
