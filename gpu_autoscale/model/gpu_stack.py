"""How the GPU Operator and the kubelet are configured, and the labels through which they speak."""

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap, Labels
from gpu_autoscale.model.pods import Toleration
from gpu_autoscale.model.quantities import GPU

NFD = "feature.node.kubernetes.io/"
USUAL_NAMESPACE = "nvidia-gpu-operator"
GPU_PRESENT = "nvidia.com/gpu.present"
PRODUCT = "nvidia.com/gpu.product"
GPU_COUNT, GPU_MEMORY = "nvidia.com/gpu.count", "nvidia.com/gpu.memory"  # the memory of one, in MiB
WORKLOAD_CONFIG = "nvidia.com/gpu.workload.config"  # container, vm-passthrough or vm-vgpu
MIG_CONFIG = "nvidia.com/mig.config"
MIG_STATE = "nvidia.com/mig.config.state"
MIG_CAPABLE = "nvidia.com/mig.capable"
SHARING_CONFIG = "nvidia.com/device-plugin.config"
MIG_PREFIX, SHARED_SUFFIX = "nvidia.com/mig-", ".shared"
MIG_OFF, MIG_ON = "all-disabled", "all-enabled"  # the second cuts no slices


def label_number(labels: Labels, key: str) -> int:
    """0 where the label is absent or no number."""
    text = labels.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


class MigRule(Frozen, frozen=True, kw_only=True):
    """One entry of a mig-parted layout."""

    devices: tuple[int, ...] | None = None  # None is all
    pci_ids: tuple[int, ...] = ()  # limits it to these models
    enabled: bool = True
    slices: FrozenMap[int] = EMPTY  # on each GPU, by profile


class Sharing(Frozen, frozen=True, kw_only=True):
    """One configuration of the device plugin."""

    strategy: str = "none"  # or time-slicing, or mps
    replicas: FrozenMap[int] = EMPTY  # by resource
    renames: bool = False
    one_per_container: bool = False
    mig_strategy: str = "none"  # flags.migStrategy


class KubeletTuning(Frozen, frozen=True, kw_only=True):
    """A KubeletConfig."""

    role: str = "worker"  # the MachineConfigPool that it is for
    auto_sizing: bool | None = None
    system_reserved: FrozenMap[int] = EMPTY
    kube_reserved: FrozenMap[int] = EMPTY
    eviction_memory: int | None = None
    max_pods: int | None = None
    pods_per_core: int = 0


class GpuSettings(Frozen, frozen=True, kw_only=True, rename="camel"):
    """All that is read from the operator's ConfigMaps. The fields are GpuStack's."""

    mig_layouts: FrozenMap[tuple[MigRule, ...]] = EMPTY
    sharing: FrozenMap[Sharing] = EMPTY
    unreadable: FrozenMap[str] = EMPTY


class GpuStack(Frozen, frozen=True, kw_only=True, cache_hash=True):
    policy: str = ""  # the ClusterPolicy's name; empty where there is none
    gpu_cluster: str = ""  # the name of the GPUCluster, which sets the operator up for DRA in a ClusterPolicy's place
    state: str = ""  # ready or notReady
    namespace: str = ""  # the operator's
    tolerations: tuple[Toleration, ...] = (Toleration(GPU, "Exists", effect="NoSchedule"),)  # the operands'
    device_plugin: bool = True
    mig_manager: bool = True
    mig_strategy: str = "single"  # as the operator ships it; empty where a ClusterPolicy leaves it unset
    mig_config_map: str = ""  # empty for the stock layouts
    mig_layouts: FrozenMap[tuple[MigRule, ...]] = EMPTY  # those in that ConfigMap
    default_mig_layout: str = MIG_OFF
    sharing_config_map: str = ""
    sharing: FrozenMap[Sharing] = EMPTY  # by key in that ConfigMap
    default_sharing: str = ""
    unreadable: FrozenMap[str] = EMPTY  # what is wrong, by ConfigMap or by ConfigMap/key
    kubelets: tuple[KubeletTuning, ...] = ()
    sandbox_workloads: bool = False
    default_workload: str = "container"
    slicer: bool = False  # the Dynamic Accelerator Slicer is installed

    @property
    def installed(self) -> bool:
        return bool(self.policy or self.gpu_cluster)

    @property
    def only_claims(self) -> bool:
        return bool(self.gpu_cluster) and not self.policy

    def is_platform(self, namespace: str) -> bool:
        """Whether the namespace is OpenShift's, Kubernetes' or the GPU Operator's, and so no team's."""
        return namespace.startswith(("openshift-", "kube-")) or namespace == (self.namespace or USUAL_NAMESPACE)

    def is_for_vms(self, labels: Labels) -> bool:
        """Whether the operator gives the GPUs of a node with these labels to virtual machines, and not to pods."""
        if self.policy and not self.sandbox_workloads:
            return False
        workload = labels.get(WORKLOAD_CONFIG)
        if workload not in ("container", "vm-passthrough", "vm-vgpu"):
            workload = self.default_workload
        return workload != "container"
