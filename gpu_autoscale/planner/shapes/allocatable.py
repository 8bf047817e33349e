"""From a machine's nominal size to what the kubelet leaves for pods."""

import math
from collections.abc import Mapping, Sequence

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.gpu_stack import KubeletTuning
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY, MIB, PODS, Resources
from gpu_autoscale.model.shapes import Source
from gpu_autoscale.planner.shapes.hardware import SourcedAmount

ROLE = "node-role.kubernetes.io/"

_DEFAULT_RESERVED = {CPU: 500, MEMORY: GIB, DISK: GIB}
_ASSUMED = {DISK: SourcedAmount(120 * GIB, Source.ASSUMED), PODS: SourcedAmount(250, Source.ASSUMED)}
_BANDS_UP_TO_4_20 = ((0, 4, 0.25), (4, 8, 0.2), (8, 16, 0.1), (16, 128, 0.06), (128, math.inf, 0.02))  # in GiB
_EVICTION_MEMORY = 100 * MIB
_MEMORY_SEEN_PERCENT = 97  # firmware and the kernel keep the rest
_BOOT_PARTITIONS = 512 * MIB
_DISK_BEFORE_EVICTION_PERCENT = 90


def allocatable(
    nominal: Mapping[str, SourcedAmount],
    labels: Labels,
    kubelets: Sequence[KubeletTuning],
    auto_sized: bool,
    kubelet_minor: int,
) -> dict[str, SourcedAmount]:
    """`auto_sized` is the setting of the cluster's workers, which applies unless a KubeletConfig overrides it."""
    tuning = _tuning_for(labels, kubelets)
    known = {**_ASSUMED, **nominal}
    left = {name: sourced.amount for name, sourced in known.items()}
    left[DISK] = (left[DISK] - _BOOT_PARTITIONS) * _DISK_BEFORE_EVICTION_PERCENT // 100
    if MEMORY in left:
        left[MEMORY] = left[MEMORY] * _MEMORY_SEEN_PERCENT // 100 // MIB * MIB
    if tuning.auto_sizing is not None or tuning.system_reserved:
        auto_sized = bool(tuning.auto_sizing)
    reserved = _DEFAULT_RESERVED | (_auto_reserved(left, kubelet_minor) if auto_sized else tuning.system_reserved)
    reserved[MEMORY] += _EVICTION_MEMORY if tuning.eviction_memory is None else tuning.eviction_memory
    if tuning.max_pods and PODS not in nominal:
        left[PODS] = tuning.max_pods
    if tuning.pods_per_core and CPU in left:
        left[PODS] = min(left[PODS], tuning.pods_per_core * left[CPU] // 1000)
    return {
        name: SourcedAmount(
            max(0, amount - reserved.get(name, 0) - tuning.kube_reserved.get(name, 0)), known[name].source
        )
        for name, amount in left.items()
    }


def is_auto_sized(node: Node) -> bool | None:
    """Whether the node's reservation grows with its size. None if it is too small to tell."""
    expected = _auto_reserved(node.capacity, node.kubelet_minor)[MEMORY]
    if expected == _DEFAULT_RESERVED[MEMORY]:
        return None
    reserved = node.capacity[MEMORY] - node.allocatable.get(MEMORY, 0) - _EVICTION_MEMORY
    return reserved > _DEFAULT_RESERVED[MEMORY] and reserved % GIB == 0 and reserved >= expected - GIB


def _auto_reserved(capacity: Resources, kubelet_minor: int) -> dict[str, int]:
    """The Machine Config Operator's formula, which changed in OpenShift 4.21."""
    gib = capacity.get(MEMORY, 0) // GIB
    memory = 1 + 0.06 * max(0, gib - 8) if gib <= 128 else 7.72 + 0.02 * (gib - 120)
    if 0 < kubelet_minor <= 33:
        memory = sum(share * max(0, min(gib, end) - start) for start, end, share in _BANDS_UP_TO_4_20)
    return {CPU: max(500, 60 + 12 * (capacity.get(CPU, 0) // 1000 - 1)), MEMORY: math.floor(memory + 0.5) * GIB}


def _tuning_for(labels: Labels, kubelets: Sequence[KubeletTuning]) -> KubeletTuning:
    """The last KubeletConfig for the node's own MachineConfigPool, or else for workers, whose config it inherits."""
    for_workers = [tuning for tuning in kubelets if tuning.role == "worker"]
    for_own_pool = [tuning for tuning in kubelets if tuning.role != "worker" and ROLE + tuning.role in labels]
    applicable = for_own_pool or for_workers
    return applicable[-1] if applicable else KubeletTuning()
