"""What a node's device plugin will advertise, and the labels that go with it."""

from collections.abc import Mapping

from gpu_autoscale.catalog.accelerators import GpuModel, Vendor
from gpu_autoscale.model.base import Frozen, Labels
from gpu_autoscale.model.gpu_stack import (
    MIG_CAPABLE,
    MIG_CONFIG,
    MIG_OFF,
    MIG_PREFIX,
    MIG_STATE,
    PRODUCT,
    SHARED_SUFFIX,
    SHARING_CONFIG,
    GpuStack,
    Sharing,
)
from gpu_autoscale.model.quantities import GPU, Resources
from gpu_autoscale.planner.shapes.mig import Partition, layout_name, partition, slice_memory_mib


class Offer(Frozen, frozen=True):
    resources: Resources
    labels: Labels


class UnknownConfig(Exception):
    """Says why, as a clause."""


def sharing_name(labels: Labels, stack: GpuStack) -> str:
    return labels.get(SHARING_CONFIG) or stack.default_sharing


def sharing_of(labels: Labels, stack: GpuStack) -> Sharing | None:
    """The device plugin's config on a node with these labels. None if it names one that cannot be read."""
    name = sharing_name(labels, stack)
    return stack.sharing.get(name) if name and stack.sharing_config_map else Sharing()


def fill(patterns: Labels, **facts: object) -> dict[str, str]:
    """Labels with their facts filled in, leaving out those that need a fact that is not known."""
    unknown = [f"{{{name}}}" for name, value in facts.items() if not value]
    return {key: text.format(**facts) for key, text in patterns.items() if not any(name in text for name in unknown)}


def plain_offer(vendor: Vendor, model: GpuModel | None, gpus: int) -> Offer:
    """Whole devices, neither partitioned nor shared."""
    model = model or GpuModel(vendor="")
    memory = model.memory_mib
    labels = fill(
        vendor.labels,
        count=gpus,
        product=model.product,
        family=model.family,
        memory_mib=memory,
        memory_gib=memory >> 10,
    )
    if model.compute:
        major, _, minor = model.compute.partition(".")
        labels |= {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}
    return Offer({vendor.resource: gpus} | {name: each * gpus for name, each in model.also.items()}, labels)


def offer_of(vendor: Vendor, model: GpuModel | None, gpus: int, labels: Labels, stack: GpuStack) -> Offer:
    """Raises UnknownLayout or UnknownConfig."""
    plain = plain_offer(vendor, model, gpus)
    if vendor.resource != GPU:  # only NVIDIA's operator partitions and shares
        return plain
    layout = layout_name(labels, stack)
    cut = partition(layout, gpus, model, stack)
    found = {**plain.labels, **_mig_labels(layout, cut, model, stack)}
    product = model.product if model else ""
    resources = {GPU: cut.whole} if cut.whole else {}
    for profile, count in cut.slices.items():
        name = GPU if stack.mig_strategy == "single" else MIG_PREFIX + profile
        resources[name] = count
        found |= {f"{name}.count": str(count), f"{name}.memory": str(slice_memory_mib(profile))}
        if product:
            found[f"{name}.product"] = f"{product}-MIG-{profile}"
    return _shared(resources, found, _sharing_or_raise(labels, stack))


def _mig_labels(layout: str, cut: Partition, model: GpuModel | None, stack: GpuStack) -> dict[str, str]:
    labels = {"nvidia.com/mig.strategy": stack.mig_strategy}
    capable = bool(cut.slices or (model and model.mig))
    if model or capable:
        labels[MIG_CAPABLE] = str(capable).lower()
    if capable and stack.mig_manager:
        labels |= {"nvidia.com/gpu.deploy.mig-manager": "true", MIG_CONFIG: layout or MIG_OFF, MIG_STATE: "success"}
    return labels


def _sharing_or_raise(labels: Labels, stack: GpuStack) -> Sharing:
    sharing = sharing_of(labels, stack)
    if sharing is None:
        config_map = stack.sharing_config_map
        raise UnknownConfig(
            stack.unreadable.get(config_map)
            or stack.unreadable.get(f"{config_map}/{sharing_name(labels, stack)}")
            or f"ConfigMap {config_map} has no such key"
        )
    return sharing


def _shared(resources: Mapping[str, int], labels: dict[str, str], sharing: Sharing) -> Offer:
    offered = {}
    for name, count in resources.items():
        replicas = sharing.replicas.get(name, 1)
        is_shared, product = replicas > 1, PRODUCT if name == GPU else f"{name}.product"
        offered[name + SHARED_SUFFIX if is_shared and sharing.renames else name] = count * replicas
        labels[f"{name}.replicas"] = str(replicas)
        labels[f"{name}.sharing-strategy"] = sharing.strategy if is_shared else "none"
        if is_shared and not sharing.renames and product in labels:
            labels[product] += "-SHARED"
    labels["nvidia.com/mps.capable"] = str(sharing.strategy == "mps").lower()
    return Offer(offered, labels)
