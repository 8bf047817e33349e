"""Whether a workload could do with fewer GPUs, or with part of one."""

import math

import numpy as np

from gpu_autoscale.audit.analyse.attribution import LedgerPart
from gpu_autoscale.audit.analyse.ledger import GpuTotals, WorkloadUsage
from gpu_autoscale.audit.analyse.runs import PodRun
from gpu_autoscale.audit.history.hardware import GpuHardware
from gpu_autoscale.audit.report import GpuAdvice
from gpu_autoscale.catalog.accelerators import mig_geometries
from gpu_autoscale.model.figures import size
from gpu_autoscale.model.quantities import GPU, MIB

ENOUGH_BUSY_MINUTES = 120
HEADROOM = 1.2  # over the peak of memory and the 95th percentile of utilisation
MOST_PODS_ON_A_GPU = 4  # when time-slicing is advised
GIGABYTE = 10**9 / MIB  # a profile's name rounds its memory up, so its "gb" is read as the smaller unit


def resource_name(metric_label: str) -> str:
    """`nvidia_com_mig_1g_5gb` as a pod spells it."""
    return metric_label.replace("nvidia_com_", "nvidia.com/").replace("mig_", "mig-").replace("_", ".")


def gpu_advice(run: PodRun, usage: WorkloadUsage, gpu_totals: GpuTotals) -> GpuAdvice | None:
    holders = [(name, container) for name, container in run.containers.items() if container.gpus]
    held, unknown = gpu_totals.gpu_minutes.sum(), gpu_totals.gpu_minutes[LedgerPart.UNKNOWN]
    hardware = run.node.hardware
    # A GPU without samples may have been the busy one.
    if (
        len(holders) != 1
        or hardware.time_sliced
        or unknown > held / 10
        or usage.busy_levels.sum() < ENOUGH_BUSY_MINUTES
    ):
        return None
    [(name, container)] = holders
    unit = hardware.unit_share(container.gpu_resource)

    def advice(action: str, proposed: int, resource: str, kept: float, reason: str) -> GpuAdvice:
        freed = round(float(held) / 60 * (1 - kept), 4)
        return GpuAdvice(
            action=action,
            container=name,
            current=container.gpus,
            proposed=proposed,
            resource=resource,
            freed_gpu_hours=freed,
            reason=reason,
        )

    resource, needed = resource_name(container.gpu_resource), math.ceil(round(usage.most_busy / unit, 3))
    if needed < container.gpus:
        reason = f"It asks for {container.gpus} GPUs and never had more than {needed} busy."
        return advice("FewerGPUs", needed, resource, needed / container.gpus, reason)
    if container.gpus > 1 or not gpu_totals.peak_memory or not (spec := hardware.spec):
        return None
    level = int(np.searchsorted(np.cumsum(usage.busy_levels), 0.95 * usage.busy_levels.sum()))
    compute, memory = level / 100 * unit * HEADROOM, gpu_totals.peak_memory * HEADROOM
    seen = f"It peaks at {size(gpu_totals.peak_memory * MIB)} of GPU memory and {level}% utilisation (95th percentile)."
    if spec.mig:
        profile, per_gpu = _smallest_profile(hardware, spec.mig, compute, memory)
        if per_gpu < 2 or hardware.share(profile) >= unit:
            return None
        reason = f"{seen} MIG profile {profile} fits, {per_gpu} to a GPU, on nodes with the mixed strategy."
        return advice("MIG", 1, f"nvidia.com/mig-{profile}", hardware.share(profile) / unit, reason)
    memory_share = memory / spec.memory_mib if spec.memory_mib else 1
    ways = min(int(1 / max(compute, memory_share)), MOST_PODS_ON_A_GPU)
    if ways < 2:
        return None
    reason = (
        f"{seen} This model has no MIG; {ways} such pods could time-slice one GPU. Time-slicing has no isolation: "
        "one pod can use up the memory of all, and its fault can stop them all."
    )
    return advice("TimeSlicing", 1, GPU, 1 / ways, reason)


def _smallest_profile(hardware: GpuHardware, geometry: str, compute: float, memory: float) -> tuple[str, int]:
    fitting = (
        (profile, per_gpu)
        for profile, per_gpu in mig_geometries()[geometry].profiles.items()
        if "+" not in profile and hardware.share(profile) >= compute and _gigabytes(profile) * GIGABYTE >= memory
    )
    return min(fitting, key=lambda it: (hardware.share(it[0]), _gigabytes(it[0])), default=("", 0))


def _gigabytes(profile: str) -> int:
    return int(profile.partition(".")[2].partition("gb")[0])
