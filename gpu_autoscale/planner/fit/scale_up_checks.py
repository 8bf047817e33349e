"""Placements that the scheduler would allow, but that are not worth adding a node for."""

import re
from collections.abc import Collection, Iterator, Sequence

from gpu_autoscale.catalog.accelerators import is_vm_resource, vendor_of_driver, vendor_of_resource, vendors
from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_OFF, SHARED_SUFFIX, SHARING_CONFIG
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.pods import Needs, Pod
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import (
    OneSharePerContainer,
    OnlyShares,
    OnlySlices,
    OtherVendor,
    SetAsideForVms,
)
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.model.shapes import Shape

_MIG_LABEL = re.compile(r"\bmig\b(?!\.(capable|strategy|config\.state)|-manager)|gpu\.slices", re.IGNORECASE)
_SHARING_LABEL = re.compile(
    r"device-plugin\.config|gpu\.replicas|sharing-strategy|shared|time-?slic|\bmps\b", re.IGNORECASE
)
# Labels that describe a machine or its GPUs, and say nothing about how they are partitioned.
_HARDWARE_LABEL = re.compile(r"kubernetes\.io/|openshift\.io/|nvidia\.com/|^topology\.|^cluster-api/accelerator$")


def gpus_out_of_reach(pod: Pod, requested: Collection[str], shape: Shape) -> Reason | None:
    """The node's GPUs are for virtual machines, or are not those that the pod's environment variable gives it."""
    is_for_vms = not shape.devices and all(map(is_vm_resource, shape.accelerators))
    if is_for_vms and not any(map(is_vm_resource, requested)):
        return SetAsideForVms()
    if pod.visible_devices and not requested:
        makers = [*map(vendor_of_resource, shape.accelerators), *(vendor_of_driver(d.driver) for d in shape.devices)]
        if vendors()[pod.visible_devices] not in makers:
            return OtherVendor(pod.visible_devices)
    return None


def only_slices(needs: Needs, shape: Shape, group_specs: Sequence[NodeGroupSpec]) -> Reason | None:
    """The pod needs whole GPUs, and the node has only MIG slices. A CUDA process can use only one slice."""
    needed = needs.requests.get(GPU, 0)
    if shape.slices_as_gpus and needed > 1 and not selects_division(needs, shape.labels, MIG_CONFIG, group_specs):
        return OnlySlices(needed, shape.mig_profiles, selectable=True)
    if shape.mig_profiles and needed and not shape.allocatable.get(GPU):
        return OnlySlices(needed, shape.mig_profiles)
    return None


def only_shares(needs: Needs, shape: Shape, group_specs: Sequence[NodeGroupSpec]) -> Reason | None:
    """Several shares may all be of one GPU. A pod that asks for nvidia.com/gpu.shared has chosen that."""
    needed = needs.requests.get(GPU, 0)
    if needed < 2 or not shape.shared or GPU + SHARED_SUFFIX in shape.accelerators:
        return None
    return None if selects_division(needs, shape.labels, SHARING_CONFIG, group_specs) else OnlyShares(needed)


def too_many_shares(needs: Needs, shape: Shape) -> Reason | None:
    """With failRequestsGreaterThanOne, the device plugin fails such a pod after it is scheduled."""
    if not shape.one_per_container:
        return None
    renamed = [resource for resource in shape.accelerators if resource.endswith(SHARED_SUFFIX)]
    shared_resources = renamed or list(shape.accelerators)
    for resource in shared_resources:
        needed = needs.per_container.get(resource) or needs.requests.get(resource, 0)
        if needed > 1:
            return OneSharePerContainer(resource, needed)
    return None


def selects_division(needs: Needs, labels: Labels, config: str, group_specs: Sequence[NodeGroupSpec]) -> bool:
    """Whether the pod selects a label that names this way of dividing GPUs, or one that no group of whole GPUs has."""
    templates = (group_spec.template.labels for group_spec in group_specs)
    if config == MIG_CONFIG:
        names_it, whole = _MIG_LABEL, [each for each in templates if each.get(config, MIG_OFF) == MIG_OFF]
    else:  # where all GPUs are shared by default, groups differ only if some name another config
        names_it, whole = _SHARING_LABEL, [each for each in templates if not _shares_alike(each, labels)]
    for key, value in _selected_labels(needs, labels):
        if names_it.search(f"{key} {value}"):
            return True
        if not _HARDWARE_LABEL.search(key) and all(each.get(key) != value for each in whole):
            return True
    return False


def _shares_alike(template: Labels, node: Labels) -> bool:
    return template.get(SHARING_CONFIG) == node.get(SHARING_CONFIG)


def _selected_labels(needs: Needs, labels: Labels) -> Iterator[tuple[str, str]]:
    """Those of a node's labels that the pod's node selector or node affinity requires."""
    yield from needs.node_selector.items() & labels.items()
    for term in needs.node_affinity:
        if selects(term.labels, labels):
            for requirement in term.labels:
                if requirement.operator in ("In", "Exists"):
                    yield requirement.key, labels[requirement.key]
