"""A shape's accelerators: which resources or devices, how many, and what they stand for."""

import math

import msgspec

from gpu_autoscale.catalog.accelerators import GpuModel
from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap, Labels
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import SHARED_SUFFIX, GpuStack, Sharing
from gpu_autoscale.model.machines import Hints, Template
from gpu_autoscale.model.quantities import GPU, MIB, Resources
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride, Source
from gpu_autoscale.planner.shapes.hardware import Figure, hardware_of, identify
from gpu_autoscale.planner.shapes.mig import UnknownLayout, layout_name, partition, profile_of, slice_memory_mib
from gpu_autoscale.planner.shapes.offer import Plugin, UnknownConfig, sharing_of
from gpu_autoscale.planner.shapes.resources import (
    accelerators_in,
    count_physical,
    is_vendor_resource,
    label_number,
    named_accelerators,
    share_of_gpu,
    sliced_profile,
)


class Accelerators(Frozen, frozen=True, kw_only=True):
    resources: Resources = EMPTY
    devices: tuple[Device, ...] = ()
    source: Source  # of those two
    gpus: Figure  # physical
    labels: Labels = EMPTY  # expected to come with them
    model: GpuModel | None = None


def accelerators_of(
    template: Template, override: ShapeOverride, learned: LearnedShape | None, labels: Labels, stack: GpuStack
) -> Accelerators | None:
    """None if no source knows of any. Raises UnknownLayout or UnknownConfig."""
    hardware = hardware_of(template)
    named = accelerators_in(override.allocatable, named_accelerators(override).__contains__)
    seen = accelerators_in(
        learned.allocatable if learned else {}, lambda name: is_vendor_resource(name) or name == hardware.hints.resource
    )
    plugin = Plugin(*identify(template, labels, [*named, *seen]), labels, stack)
    shown = _shown(seen, learned.devices if learned else (), hardware.gpus, plugin)
    gpus = Figure(override.gpus, Source.OVERRIDE) if override.gpus else shown.gpus if shown else hardware.gpus

    found: Accelerators | None
    if override.devices or accelerators_in(named) or (named and not shown and not plugin.model):
        found = _declared(named, override.devices, shown, gpus, plugin)
    elif shown and gpus and gpus.amount == shown.gpus.amount:
        found = msgspec.structs.replace(shown, gpus=gpus)
    elif gpus:
        found = _predicted(gpus, hardware.hints, plugin)
    else:
        return None
    amounts = {**found.resources, **override.allocatable}
    resources = accelerators_in(amounts, lambda name: name in found.resources or name in named)
    if not resources and not found.devices:
        return None
    return msgspec.structs.replace(found, resources=resources, model=plugin.model)


def _shown(seen: Resources, devices: tuple[Device, ...], guess: Figure | None, plugin: Plugin) -> Accelerators | None:
    if not seen and not devices:
        return None
    if guess and plugin.offer_or_plain(guess.amount).resources == seen:
        gpus = guess.amount
    else:
        gpus = count_physical(seen, plugin.labels) or _whole_devices(devices)
    return Accelerators(resources=seen, devices=devices, source=Source.LEARNED, gpus=Figure(gpus, Source.LEARNED))


def _declared(
    named: Resources, devices: tuple[Device, ...], shown: Accelerators | None, gpus: Figure | None, plugin: Plugin
) -> Accelerators:
    """The override's list replaces ours, so that a pool of slices does not offer whole GPUs too."""
    gpus = gpus or Figure(count_physical(named, plugin.labels) or _whole_devices(devices), Source.OVERRIDE)
    is_vendors = accelerators_in(named) or any(device.driver == plugin.vendor.dra_driver for device in devices)
    return Accelerators(
        resources=named or (shown.resources if shown else EMPTY),
        devices=_filled_in(devices, shown.devices if shown else ()),
        source=Source.LEARNED if shown else Source.OVERRIDE,
        gpus=gpus,
        labels=plugin.offer_or_plain(gpus.amount).labels if is_vendors else EMPTY,
    )


def _filled_in(declared: tuple[Device, ...], shown: tuple[Device, ...]) -> tuple[Device, ...]:
    """A declaration of only a driver and a count leaves the attributes to what a node has published."""
    bare = not any(device.attributes or device.capacity for device in declared)
    alike = sorted(device.driver for device in declared) == sorted(device.driver for device in shown)
    return shown if not declared or (bare and alike) else declared


def _predicted(gpus: Figure, hints: Hints, plugin: Plugin) -> Accelerators:
    plain = plugin.plain_offer(gpus.amount)
    if hints.dra_driver or (plugin.vendor.resource == GPU and not plugin.stack.device_plugin):
        devices = (Device(driver=hints.dra_driver or plugin.vendor.dra_driver, presumed=True),) * gpus.amount
        return Accelerators(devices=devices, source=gpus.source, gpus=gpus, labels=plain.labels)
    hinted = Accelerators(resources={hints.resource or GPU: hints.gpus or 0}, source=Source.TEMPLATE, gpus=gpus)
    # A MachineAutoscaler writes nvidia.com/gpu whatever the hardware, so only another name is someone's own word.
    is_renamed = bool(hints.gpus) and hints.resource not in ("", GPU, *plain.resources)
    try:
        offer = plugin.offer(gpus.amount)
    except (UnknownLayout, UnknownConfig):
        if is_renamed or (hints.gpus or 0) > gpus.amount:
            return hinted
        raise
    if is_renamed and offer.resources == plain.resources:
        return hinted
    return Accelerators(resources=offer.resources, source=gpus.source, gpus=gpus, labels=offer.labels)


def _whole_devices(devices: tuple[Device, ...]) -> int:
    """A device with a MIG profile is a share of a GPU."""
    return math.ceil(round(sum(share_of_gpu(str(device.attributes.get("profile", "")), {}) for device in devices), 6))


def described(shape: Shape, model: GpuModel | None, stack: GpuStack) -> Shape:
    """Adds what its accelerator resources stand for: slices, shares, and how much memory."""
    labels, sharing = shape.labels, sharing_of(shape.labels, stack) or Sharing()
    plain_names = {resource: resource.removesuffix(SHARED_SUFFIX) for resource in shape.accelerators}
    single = _single_profile(shape, model, stack) if GPU in plain_names.values() else ""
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


def _single_profile(shape: Shape, model: GpuModel | None, stack: GpuStack) -> str:
    """The slice that nvidia.com/gpu stands for, by the product label or else by the layout."""
    labelled, layout = sliced_profile(shape.labels), layout_name(shape.labels, stack)
    if labelled or stack.mig_strategy != "single":
        return labelled
    try:
        return next(iter(partition(layout, shape.gpus, model, stack).slices), "")
    except UnknownLayout:
        return layout
