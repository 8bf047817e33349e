"""A shape's accelerators: which resources or devices, how many, and what they stand for."""

from collections import Counter

import msgspec

from gpu_autoscale.catalog.accelerators import SLICER_PREFIX, GpuModel, is_vm_resource, mig_geometries
from gpu_autoscale.catalog.mig_slices import gpus_behind
from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap, Labels
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import (
    GPU_PRESENT,
    MIG_CAPABLE,
    MIG_CONFIG,
    MIG_ON,
    SHARED_SUFFIX,
    GpuStack,
    Sharing,
    label_number,
)
from gpu_autoscale.model.machines import Hints, Template
from gpu_autoscale.model.quantities import GPU, MIB, Resources
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride, Source
from gpu_autoscale.planner.shapes.device_plugin import DevicePlugin, UnknownSharingConfig, sharing_of
from gpu_autoscale.planner.shapes.hardware import SourcedAmount, hardware_of, identify
from gpu_autoscale.planner.shapes.mig import (
    UnknownLayout,
    layout_name,
    mig_strategy,
    partition,
    profile_of,
    slice_memory_mib,
)
from gpu_autoscale.planner.shapes.resources import (
    accelerators_in,
    count_physical,
    is_vendor_resource,
    named_accelerators,
    sliced_profile,
)


class Accelerators(Frozen, frozen=True, kw_only=True):
    resources: Resources = EMPTY
    devices: tuple[Device, ...] = ()
    source: Source  # of `resources` and `devices`
    gpus: SourcedAmount  # physical
    labels: Labels = EMPTY  # that the vendor's operator is expected to add
    model: GpuModel | None = None


def accelerators_of(
    template: Template, override: ShapeOverride, learned: LearnedShape | None, labels: Labels, stack: GpuStack
) -> Accelerators | None:
    """None if no source knows of any. Raises UnknownLayout or UnknownSharingConfig."""
    hardware = hardware_of(template)
    declared = accelerators_in(override.allocatable, lambda name: name in named_accelerators(override))
    learned_resources = accelerators_in(
        learned.allocatable if learned else {}, lambda name: is_vendor_resource(name) or name == hardware.hints.resource
    )
    vendor, model = identify(template, labels, [*declared, *learned_resources])
    plugin = DevicePlugin(vendor, model, labels, stack)
    observed = _observed(learned_resources, learned.devices if learned else (), hardware.gpus, plugin)
    gpus = observed.gpus if observed else hardware.gpus
    if override.gpus:
        gpus = SourcedAmount(override.gpus, Source.OVERRIDE)

    # An extended resource of no known vendor is the accelerator only if no other source knows of one.
    if override.devices or accelerators_in(declared) or (declared and not observed and not model):
        found = _declared(declared, override.devices, observed, gpus, plugin)
    elif observed and gpus and gpus.amount == observed.gpus.amount:
        found = msgspec.structs.replace(observed, gpus=gpus)
    elif gpus:
        found = _predicted(gpus, hardware.hints, plugin)
    else:
        return None
    amounts = {**found.resources, **override.allocatable}
    resources = accelerators_in(amounts, lambda name: name in found.resources or name in declared)
    if not resources and not found.devices and not stack.is_for_vms(labels):
        return None
    return msgspec.structs.replace(found, resources=resources, model=plugin.model)


def _observed(
    learned_resources: Resources, devices: tuple[Device, ...], expected: SourcedAmount | None, plugin: DevicePlugin
) -> Accelerators | None:
    if not learned_resources and not devices:
        return None
    is_for_vms = any(map(is_vm_resource, learned_resources))  # vGPUs do not show how many GPUs they come from
    if expected and (is_for_vms or plugin.advertise_or_whole(expected.amount).resources == learned_resources):
        gpus = expected.amount
    else:
        gpus = count_physical(learned_resources, plugin.labels) or _gpus_behind_devices(devices, plugin.model)
    return Accelerators(
        resources=learned_resources, devices=devices, source=Source.LEARNED, gpus=SourcedAmount(gpus, Source.LEARNED)
    )


def _declared(
    declared: Resources,
    devices: tuple[Device, ...],
    observed: Accelerators | None,
    gpus: SourcedAmount | None,
    plugin: DevicePlugin,
) -> Accelerators:
    """What the pool declares replaces the prediction, so that a pool of slices does not offer whole GPUs too."""
    gpus = gpus or SourcedAmount(
        count_physical(declared, plugin.labels) or _gpus_behind_devices(devices, plugin.model), Source.OVERRIDE
    )
    is_from_vendor = accelerators_in(declared) or any(device.driver == plugin.vendor.dra_driver for device in devices)
    return Accelerators(
        resources=declared or (observed.resources if observed else EMPTY),
        devices=_merge_devices(devices, observed.devices if observed else ()),
        source=Source.LEARNED if observed else Source.OVERRIDE,
        gpus=gpus,
        labels=plugin.advertise_or_whole(gpus.amount).labels if is_from_vendor else EMPTY,
    )


def _merge_devices(declared: tuple[Device, ...], observed: tuple[Device, ...]) -> tuple[Device, ...]:
    """A declaration of only a driver and a count leaves the attributes to what a node has published."""
    is_bare = not any(device.attributes or device.capacity for device in declared)
    same_drivers = sorted(device.driver for device in declared) == sorted(device.driver for device in observed)
    return observed if not declared or (is_bare and same_drivers) else declared


def _predicted(gpus: SourcedAmount, hints: Hints, plugin: DevicePlugin) -> Accelerators:
    if plugin.vendor.resource == GPU and plugin.stack.is_for_vms(plugin.labels):
        # The resource's name depends on the PCI database or the vGPU profile, so only a node or the pool can give it.
        return Accelerators(source=gpus.source, gpus=gpus, labels={GPU_PRESENT: "true"})
    plain = plugin.advertise_whole(gpus.amount)
    if plugin.stack.slicer and plugin.labels.get(MIG_CONFIG) == MIG_ON and plugin.model and plugin.model.mig:
        profiles = mig_geometries()[plugin.model.mig].profiles
        slices = {SLICER_PREFIX + name: count * gpus.amount for name, count in profiles.items() if name.endswith("gb")}
        labels = {**plain.labels, MIG_CAPABLE: "true"}
        return Accelerators(resources=slices, source=gpus.source, gpus=gpus, labels=labels)
    if hints.dra_driver or (plugin.vendor.resource == GPU and not plugin.stack.device_plugin):
        devices = (Device(driver=hints.dra_driver or plugin.vendor.dra_driver, presumed=True),) * gpus.amount
        labelled = {GPU_PRESENT: "true"} if plugin.stack.only_claims else plain.labels  # no GFD runs there
        return Accelerators(devices=devices, source=gpus.source, gpus=gpus, labels=labelled)
    hinted = Accelerators(resources={hints.resource or GPU: hints.gpus or 0}, source=Source.TEMPLATE, gpus=gpus)
    # A MachineAutoscaler writes nvidia.com/gpu whatever the hardware, so only another name was set on purpose.
    is_renamed = bool(hints.gpus) and hints.resource not in ("", GPU, *plain.resources)
    try:
        advertised = plugin.advertise(gpus.amount)
    except (UnknownLayout, UnknownSharingConfig):
        if is_renamed or (hints.gpus or 0) > gpus.amount:
            return hinted
        raise
    if is_renamed and advertised.resources == plain.resources:
        return hinted
    return Accelerators(resources=advertised.resources, source=gpus.source, gpus=gpus, labels=advertised.labels)


def _gpus_behind_devices(devices: tuple[Device, ...], model: GpuModel | None) -> int:
    """The physical GPUs behind DRA devices, of which those with a MIG profile are only slices."""
    return gpus_behind(Counter(str(device.attributes.get("profile", "")) for device in devices), model)


def with_accelerator_details(shape: Shape, model: GpuModel | None, stack: GpuStack) -> Shape:
    """Adds what its accelerator resources stand for: slices, shares, and how much memory."""
    labels = shape.labels
    sharing = sharing_of(labels, stack) or Sharing()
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
    labelled = sliced_profile(shape.labels)
    if labelled or mig_strategy(shape.labels, stack) != "single":
        return labelled
    layout = layout_name(shape.labels, stack)
    try:
        return next(iter(partition(shape.labels, shape.gpus, model, stack).slices), "")
    except UnknownLayout:
        return layout
