"""One shape from four sources: the pool's override, a node that was seen, the template, and the catalog."""

import hashlib
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import cast

import msgspec

from gpu_autoscale.catalog.accelerators import GpuModel, Vendor
from gpu_autoscale.catalog.instances import platform_labels
from gpu_autoscale.model.base import Frozen, FrozenMap, Labels
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import SHARED_SUFFIX, GpuStack, Sharing
from gpu_autoscale.model.machines import MachineSet, Template
from gpu_autoscale.model.nodes import ZONE, Taint
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, GPU, MEMORY, MIB, Resources
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.shapes import UnknownMigLayout, UnknownShape, UnknownSharing
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride, Source
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.shapes.allocatable import ROLE, allocatable
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint
from gpu_autoscale.planner.shapes.hardware import Figure, hardware_of, identify
from gpu_autoscale.planner.shapes.mig import UnknownLayout, layout_name, profile_of, slice_memory_mib
from gpu_autoscale.planner.shapes.offer import UnknownConfig, fill, offer_of, plain_offer, sharing_name, sharing_of
from gpu_autoscale.planner.shapes.resources import (
    accelerators_in,
    count_physical,
    label_number,
    named_accelerators,
    share_of_gpu,
    sliced_profile,
)
from gpu_autoscale.planner.shapes.surroundings import Same, Workers, daemons_on, workers_of

_NODE_LABELS = {
    "kubernetes.io/os": "linux",
    "beta.kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    f"{ROLE}worker": "",
    "node.kubernetes.io/instance-type": "{instance_type}",
    "beta.kubernetes.io/instance-type": "{instance_type}",
    "topology.kubernetes.io/region": "{region}",
    "failure-domain.beta.kubernetes.io/region": "{region}",
    ZONE: "{zone}",
    "failure-domain.beta.kubernetes.io/zone": "{zone}",
}


class Accelerators(Frozen, frozen=True, kw_only=True):
    resources: Resources
    devices: tuple[Device, ...]
    gpus: Figure
    labels: Labels  # predicted
    model: GpuModel | None
    source: Source


def shape_of(
    machine_set: MachineSet, override: ShapeOverride, learned: LearnedShape | None, snapshot: Snapshot
) -> Shape | Reason:
    template, stack = machine_set.template, snapshot.gpu_stack
    if learned and learned.fingerprint != fingerprint_of(template, stack):
        learned = None
    workers = workers_of(snapshot.nodes)
    return _with_daemons(machine_set.name, template, override, learned, stack, workers, Same(snapshot.daemon_sets))


@lru_cache(maxsize=4096)
def fingerprint_of(template: Template, stack: GpuStack) -> str:
    """Changes when the template, or the MIG layout or sharing config that applies to it, does."""
    layout, sharing = layout_name(template.labels, stack), sharing_of(template.labels, stack)
    return _digest(
        template.fingerprint,
        layout and (layout, stack.mig_strategy, stack.mig_layouts.get(layout)),
        sharing and (sharing.replicas, sharing.renames, sharing.strategy),
        stack.device_plugin,
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=dict, order="sorted")).hexdigest()[:16]


@lru_cache(maxsize=1024)
def _with_daemons(
    name: str,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: Workers,
    daemon_sets: Same,
) -> Shape | Reason:
    shape = _bare_shape(name, template, override, learned, stack, workers)
    if isinstance(shape, Reason):
        return shape
    daemons = daemons_on(shape.labels, shape.taints, cast("tuple[Pod, ...]", daemon_sets.value))
    return msgspec.structs.replace(shape, daemons=daemons)


@lru_cache(maxsize=1024)
def _bare_shape(
    name: str,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: Workers,
) -> Shape | Reason:
    hardware = hardware_of(template)
    declared = {**hardware.hints.labels, **template.labels, **(learned.labels if learned else {}), **override.labels}
    try:
        found = _accelerators(template, override, learned, declared, stack)
    except UnknownLayout as problem:
        return UnknownMigLayout(name, layout_name(declared, stack), str(problem))
    except UnknownConfig as problem:
        return UnknownSharing(name, sharing_name(declared, stack), str(problem))

    figures = allocatable(hardware.capacity, declared, stack.kubelets, workers.auto_sized)
    if learned:
        seen = learned.allocatable.keys() - accelerators_in(learned.allocatable).keys()
        figures |= {resource: Figure(learned.allocatable[resource], Source.LEARNED) for resource in sorted(seen)}
    if found:
        figures |= {resource: Figure(amount, found.source) for resource, amount in found.resources.items()}
    figures |= {resource: Figure(amount, Source.OVERRIDE) for resource, amount in override.allocatable.items()}
    missing = [f"spec.node.allocatable.{resource}" for resource in (CPU, MEMORY) if resource not in figures]
    if missing or not found:
        return UnknownShape(name, (*([] if found else ["spec.node.gpus"]), *missing), template.instance_type)

    labels = {**_platform_labels(template), **({} if learned else {**workers.labels, **found.labels}), **declared}
    labels["beta.kubernetes.io/arch"] = labels["kubernetes.io/arch"]
    sources = {resource: figure.source for resource, figure in figures.items()} | {"gpus": found.gpus.source}
    sources["labels"] = Source.LEARNED if learned else Source.CATALOG if found.model else Source.TEMPLATE
    if found.devices:
        sources["devices"] = Source.OVERRIDE if override.devices else found.source
    shape = Shape(
        fingerprint=_digest(fingerprint_of(template, stack), override),
        allocatable=FrozenMap({resource: figure.amount for resource, figure in figures.items()}),
        accelerators=FrozenMap(found.resources),
        devices=found.devices,
        gpus=found.gpus.amount,
        labels=FrozenMap(labels),
        taints=_lasting([*template.taints, *(learned or hardware.hints).taints]),
        sources=FrozenMap({key: source.value for key, source in sources.items()}),
    )
    return _described(shape, found.model, stack)


def _accelerators(
    template: Template, override: ShapeOverride, learned: LearnedShape | None, labels: Labels, stack: GpuStack
) -> Accelerators | None:
    """Resources and devices come whole from the most trusted source that has any. None if no source has."""
    hardware = hardware_of(template)
    named = accelerators_in(override.allocatable, named_accelerators(override).__contains__)
    seen = accelerators_in(learned.allocatable) if learned else {}
    seen_devices = learned.devices if learned else ()
    vendor, model = identify(template, labels, [*named, *seen])
    seen_gpus = count_physical(seen, labels) or _whole_devices(seen_devices)
    gpus = Figure(seen_gpus, Source.LEARNED) if seen_gpus else hardware.gpus
    if override.gpus is not None:
        gpus = Figure(override.gpus, Source.OVERRIDE)

    if named or override.devices:
        gpus = gpus or Figure(count_physical(named, labels) or _whole_devices(override.devices), Source.OVERRIDE)
        predicted = _labels_beside(named, vendor, model, gpus.amount, labels, stack)
        resources, devices, source = named or seen, override.devices or seen_devices, Source.OVERRIDE
    elif not gpus or gpus.amount <= 0:
        return None
    elif seen_gpus == gpus.amount:
        resources, devices, predicted, source = seen, seen_devices, {}, Source.LEARNED
    else:
        resources, devices, predicted = _predict(template, vendor, model, gpus.amount, labels, stack)
        source = gpus.source
    return Accelerators(resources=resources, devices=devices, gpus=gpus, labels=predicted, model=model, source=source)


def _predict(
    template: Template, vendor: Vendor, model: GpuModel | None, gpus: int, labels: Labels, stack: GpuStack
) -> tuple[dict[str, int], tuple[Device, ...], dict[str, str]]:
    hints, plain = hardware_of(template).hints, plain_offer(vendor, model, gpus)
    if hints.dra_driver or (vendor.resource == GPU and not stack.device_plugin):
        return {}, (Device(driver=hints.dra_driver or vendor.dra_driver, presumed=True),) * gpus, dict(plain.labels)
    hinted = {hints.resource or vendor.resource: hints.gpus} if hints.gpus else {}
    if hinted and not hardware_of(template).model and not template.gpus:  # the hint is all that there is
        return hinted, (), _labels_beside(hinted, vendor, model, gpus, labels, stack)
    try:
        offer = offer_of(vendor, model, gpus, labels, stack)
    except (UnknownLayout, UnknownConfig):
        if hinted in ({}, plain.resources):  # a copy of the provider's count says nothing of slices
            raise
        return hinted, (), dict(plain.labels)
    return dict(offer.resources), (), dict(offer.labels)


def _labels_beside(
    resources: Resources, vendor: Vendor, model: GpuModel | None, gpus: int, labels: Labels, stack: GpuStack
) -> dict[str, str]:
    """The late labels of a node whose resources were given, not worked out."""
    if resources and not accelerators_in(resources):  # no known vendor's
        return {}
    try:
        return dict(offer_of(vendor, model, gpus, labels, stack).labels)
    except (UnknownLayout, UnknownConfig):
        return dict(plain_offer(vendor, model, gpus).labels)


def _whole_devices(devices: tuple[Device, ...]) -> int:
    """A MIG slice is a share of a GPU."""
    return math.ceil(round(sum(share_of_gpu(str(device.attributes.get("profile", "")), {}) for device in devices), 6))


def _platform_labels(template: Template) -> dict[str, str]:
    patterns = _NODE_LABELS | platform_labels().get(template.platform, {})
    labels = fill(patterns, instance_type=template.instance_type, region=template.region, zone=template.zone)
    if template.spot:
        labels["machine.openshift.io/interruptible-instance"] = ""
    return labels | hardware_of(template).labels


def _lasting(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    return tuple({(taint.key, taint.effect): taint for taint in taints if not is_bring_up_taint(taint)}.values())


def _described(shape: Shape, model: GpuModel | None, stack: GpuStack) -> Shape:
    """Adds what its accelerator resources stand for: slices, shares, and how much memory."""
    labels, sharing = shape.labels, sharing_of(shape.labels, stack) or Sharing()
    plain_names = {resource: resource.removesuffix(SHARED_SUFFIX) for resource in shape.accelerators}
    single = _single_profile(labels, model, stack) if GPU in plain_names.values() else ""
    profiles = {resource: single if plain == GPU else profile_of(plain) for resource, plain in plain_names.items()}
    shared = any(
        plain != resource or plain in sharing.replicas or label_number(labels, f"{plain}.replicas") > 1
        for resource, plain in plain_names.items()
    )
    memory = {
        resource: slice_memory_mib(profiles[resource])
        or label_number(labels, f"{plain}.memory")
        or (model.memory_mib // model.also.get(resource, 1) if model else 0)
        for resource, plain in plain_names.items()
    }
    return msgspec.structs.replace(
        shape,
        mig_profiles=tuple(sorted(set(filter(None, profiles.values())))),
        slices_as_gpus=bool(single),
        shared=shared,
        one_per_container=shared and sharing.one_per_container,
        device_memory=FrozenMap({resource: mib * MIB for resource, mib in memory.items() if mib}),
    )


def _single_profile(labels: Labels, model: GpuModel | None, stack: GpuStack) -> str:
    """The slice that nvidia.com/gpu stands for, by the product label or else by the layout."""
    layout = layout_name(labels, stack)
    if sliced_profile(labels) or not layout or stack.mig_strategy != "single" or (model and not model.mig):
        return sliced_profile(labels)
    rules = stack.mig_layouts.get(layout, ())
    return next((profile for rule in rules for profile in rule.slices), layout.removeprefix("all-"))
