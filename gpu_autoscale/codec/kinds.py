"""The kinds of object that a plan depends on: where each is served, and how it is decoded."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from gpu_autoscale.codec.batch import gangs, job_retries, provisioning_requests
from gpu_autoscale.codec.core import (
    config_maps,
    devices,
    kubelet_configs,
    namespaces,
    nodes,
    pods,
    priority_classes,
    storage,
)
from gpu_autoscale.codec.gpu import operator
from gpu_autoscale.codec.machine_api import machines
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.ours import pools, state
from gpu_autoscale.model.base import Frozen

HOME = "gpu-autoscale"  # the namespace that the manifests install into
MACHINE_API = "openshift-machine-api"
GPU_OPERATOR = "nvidia-gpu-operator"  # unless the ClusterPolicy names another
SCALER_LEASE, ADVISOR_LEASE = "gpu-autoscale", "gpu-autoscale-advisor"


class Kind(Frozen, frozen=True, cache_hash=True):
    name: str
    group: str
    versions: tuple[str, ...]  # the preferred one first
    plural: str
    decode: Callable[[Json], Any] = bytes
    namespace: str = ""  # where it is read; empty for the whole cluster
    optional: bool = False  # a cluster that does not serve it has none
    field_selector: str = ""

    @property
    def resource(self) -> str:
        """As RBAC and `oc get` name it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def api_version(self, version: str = "") -> str:
        return f"{self.group}/{version or self.versions[0]}".lstrip("/")

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "", *, version: str = "") -> str:
        namespace = self.namespace if namespace is None else namespace
        parts = [self.plural, name, subresource]
        if namespace:
            parts = ["namespaces", namespace, *parts]
        root = f"/apis/{self.api_version(version)}" if self.group else "/api/v1"
        return "/".join((root, *(quote(part, safe="") for part in parts if part)))


def _optional(name: str, group: str, version: str, plural: str, decode: Callable[[Json], Any]) -> Kind:
    return Kind(name, group, (version,), plural, decode, optional=True)


def _dra(name: str, plural: str, decode: Callable[[Json], Any]) -> Kind:
    return Kind(name, "resource.k8s.io", ("v1", "v1beta2", "v1beta1"), plural, decode, optional=True)


_V1, _BETA, _MACHINES = ("v1",), ("v1beta1",), "machine.openshift.io"

MACHINE_SET = Kind("MachineSet", _MACHINES, _BETA, "machinesets", machines.decode_machine_set, MACHINE_API)
MACHINE = Kind("Machine", _MACHINES, _BETA, "machines", machines.decode_machine, MACHINE_API)
MACHINE_AUTOSCALER = Kind(
    "MachineAutoscaler",
    "autoscaling.openshift.io",
    _BETA,
    "machineautoscalers",
    machines.decode_machine_autoscaler,
    MACHINE_API,
    optional=True,
)
GPU_POOL = Kind("GPUPool", "gpu-autoscale.io", ("v1alpha1",), "gpupools", pools.decode_pool_record)
STATE = Kind(
    "ConfigMap", "", _V1, "configmaps", state.decode_state, HOME, field_selector=f"metadata.name={state.STATE_NAME}"
)

# Failed pods are read for what they say about their nodes.
POD = Kind("Pod", "", _V1, "pods", pods.decode_pod, field_selector="status.phase!=Succeeded")
NODE = Kind("Node", "", _V1, "nodes", nodes.decode_node)
NAMESPACE = Kind("Namespace", "", _V1, "namespaces", namespaces.decode_namespace)
DAEMON_SET = Kind("DaemonSet", "apps", _V1, "daemonsets", pods.decode_daemon_set)
POD_TEMPLATE = Kind("PodTemplate", "", _V1, "podtemplates", pods.decode_pod_template)
BUDGET = Kind("PodDisruptionBudget", "policy", _V1, "poddisruptionbudgets", pods.decode_disruption_budget)
JOB = _optional("Job", "batch", "v1", "jobs", job_retries.decode_job_retries)

VOLUME_CLAIM = Kind("PersistentVolumeClaim", "", _V1, "persistentvolumeclaims", storage.decode_volume_claim)
VOLUME = Kind("PersistentVolume", "", _V1, "persistentvolumes", storage.decode_volume)
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io", _V1, "storageclasses", storage.decode_storage_class)
CSI_NODE = _optional("CSINode", "storage.k8s.io", "v1", "csinodes", storage.decode_csi_node)

DEVICE_CLASS = _dra("DeviceClass", "deviceclasses", devices.decode_device_class)
RESOURCE_SLICE = _dra("ResourceSlice", "resourceslices", devices.decode_resource_slice)
RESOURCE_CLAIM = _dra("ResourceClaim", "resourceclaims", devices.decode_resource_claim)
CLAIM_TEMPLATE = _dra("ResourceClaimTemplate", "resourceclaimtemplates", devices.decode_resource_claim_template)

CLUSTER_POLICY = _optional("ClusterPolicy", "nvidia.com", "v1", "clusterpolicies", operator.decode_cluster_policy)
GPU_CLUSTER = _optional("GPUCluster", "nvidia.com", "v1alpha1", "gpuclusters", operator.decode_gpu_cluster)
OPERATOR_CONFIG = Kind("ConfigMap", "", _V1, "configmaps", config_maps.decode_config_map, GPU_OPERATOR)
KUBELET_CONFIG = _optional(
    "KubeletConfig", "machineconfiguration.openshift.io", "v1", "kubeletconfigs", kubelet_configs.decode_kubelet_config
)
PRIORITY_CLASS = _optional(
    "PriorityClass", "scheduling.k8s.io", "v1", "priorityclasses", priority_classes.decode_priority_class
)

GANGS = (
    _optional("PodGroup", "scheduling.x-k8s.io", "v1alpha1", "podgroups", gangs.decode_coscheduling_group),
    _optional("PodGroup", "scheduling.volcano.sh", "v1beta1", "podgroups", gangs.decode_volcano_group),
    _optional("JobSet", "jobset.x-k8s.io", "v1alpha2", "jobsets", gangs.decode_job_set),
    _optional("PyTorchJob", "kubeflow.org", "v1", "pytorchjobs", gangs.decode_pytorch_job),
)
PROVISIONING_REQUEST = Kind(
    "ProvisioningRequest",
    "autoscaling.x-k8s.io",
    ("v1", "v1beta1"),
    "provisioningrequests",
    provisioning_requests.decode_provisioning_request,
    optional=True,
)

# The most essential first, so that a missing API or right is reported by its most useful name.
KINDS = (
    MACHINE_SET,
    MACHINE,
    GPU_POOL,
    POD,
    NODE,
    MACHINE_AUTOSCALER,
    STATE,
    NAMESPACE,
    DAEMON_SET,
    POD_TEMPLATE,
    PRIORITY_CLASS,
    BUDGET,
    JOB,
    VOLUME_CLAIM,
    VOLUME,
    STORAGE_CLASS,
    CSI_NODE,
    DEVICE_CLASS,
    RESOURCE_SLICE,
    RESOURCE_CLAIM,
    CLAIM_TEMPLATE,
    CLUSTER_POLICY,
    GPU_CLUSTER,
    OPERATOR_CONFIG,
    KUBELET_CONFIG,
    *GANGS,
    PROVISIONING_REQUEST,
)

# Written, and never part of a snapshot.
EVENT = Kind("Event", "", _V1, "events")
LEASE = Kind("Lease", "coordination.k8s.io", _V1, "leases", namespace=HOME)


def kind_of(api_version: str, kind: str, name: str = "") -> Kind | None:
    """The kind of an object from a file, or None for one that no plan depends on."""
    if (api_version, kind) == ("v1", "ConfigMap"):
        return STATE if name == state.STATE_NAME else OPERATOR_CONFIG
    return next(
        (each for each in KINDS if each.name == kind and api_version in map(each.api_version, each.versions)), None
    )
