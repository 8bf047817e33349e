"""Keeping a pod off devices with too little memory, which Kubernetes has no field for."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import model_of_product
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.gpu_stack import PRODUCT, SHARED_SUFFIX, label_number
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import NodeTerm, Pod
from gpu_autoscale.model.quantities import MEMORY, MIB
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.planner.fit.matching import node_matches
from gpu_autoscale.planner.shapes.mig import profile_of, slice_memory_mib
from gpu_autoscale.planner.shapes.resources import accelerators_in, sliced_profile

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class GpuDevice(NamedTuple):
    resource: str
    memory: int  # of one device; 0 where it is not known
    labels: Labels
    node: str = ""  # empty for a node that is not there yet


def gpu_devices(analysis: Analysis) -> list[GpuDevice]:
    shapes = [each.shape for _, each in analysis.node_group_reports if each.shape]
    return [
        *(
            GpuDevice(name, shape.device_memory.get(name, 0), shape.labels)
            for shape in shapes
            for name in shape.accelerators
        ),
        *(
            GpuDevice(name, _memory_on(node, name, analysis), node.labels, node.name)
            for node in analysis.gpu_nodes
            for name in accelerators_in(node.allocatable, analysis.is_accelerator)
        ),
    ]


def none_large_enough(pod: Pod, needed: float, known: list[GpuDevice]) -> str:
    """A clause that says why every device is too small for the pod. Empty if some device is large enough."""
    for resource in pod.needs.requests:
        sizes = [device.memory for device in known if device.resource == resource]
        if sizes and all(0 < size < needed for size in sizes):
            others = listed((device.resource for device in known if device.memory >= needed), "or")
            instead = f"; {others} would do" if others else ""
            return (
                f"it needs {_size(needed)} of GPU memory, and the largest {resource} has {_size(max(sizes))}{instead}"
            )
    return ""


def kept_off_small_devices(pod: Pod, needed: float, known: list[GpuDevice]) -> Pod:
    small = _too_small(pod, needed, known)
    labels = tuple({_not_like(device) for device in small if not device.node})
    fields = (Requirement("metadata.name", "NotIn", tuple(device.node for device in small if device.node)),)
    terms = tuple(NodeTerm(t.labels + labels, t.fields + fields) for t in pod.needs.node_affinity or (NodeTerm(),))
    return replace(pod, needs=replace(pod.needs, node_affinity=terms)) if small else pod


def caveats(pod: Pod, needed: float, known: list[GpuDevice]) -> list[str]:
    found = []
    if small := [each for each in _too_small(pod, needed, known) if node_matches(pod.needs, each.labels, each.node)]:
        key = _memory_label(small[0].resource)
        rule = f"{key} Gt {math.ceil(needed / MIB) - 1}" if key in small[0].labels else "the larger nodes"
        found.append(f"Nothing in the pod keeps it off smaller GPUs: add a node affinity for {rule}.")
    if pod.device_claims or any(not device.memory for device in known if device.resource in pod.needs.requests):
        found.append("The memory of some devices is not known, so they were not ruled out.")
    return found


def _too_small(pod: Pod, needed: float, known: list[GpuDevice]) -> list[GpuDevice]:
    return [device for device in known if device.resource in pod.needs.requests and 0 < device.memory < needed]


def _not_like(device: GpuDevice) -> Requirement:
    key = _memory_label(device.resource) if _memory_label(device.resource) in device.labels else _INSTANCE_TYPE
    return Requirement(key, "NotIn", (device.labels.get(key, ""),))


def _memory_label(resource: str) -> str:
    return f"{resource.removesuffix(SHARED_SUFFIX)}.memory"


def _memory_on(node: Node, resource: str, analysis: Analysis) -> int:
    profile = profile_of(resource.removesuffix(SHARED_SUFFIX)) or sliced_profile(node.labels)
    model, placed = model_of_product(node.labels.get(PRODUCT, "")), analysis.by_name.get(node.name)
    mib = (
        label_number(node.labels, _memory_label(resource)) or slice_memory_mib(profile) or (model and model.memory_mib)
    )
    shape = placed.node_group.shape if placed else None
    return (mib or 0) * MIB or (shape.device_memory.get(resource, 0) if shape else 0)


def _size(amount: float) -> str:
    return amount_words(MEMORY, int(amount)).removesuffix(" of memory")
