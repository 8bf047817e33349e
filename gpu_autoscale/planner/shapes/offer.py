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
    SHARED_SUFFIX,
    SHARING_CONFIG,
    GpuStack,
    Sharing,
)
from gpu_autoscale.model.quantities import GPU, Resources
from gpu_autoscale.planner.shapes.mig import Partition, UnknownLayout, layout_name, partition, slice_memory_mib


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


class Plugin(Frozen, frozen=True):
    """The device plugin of a node with this hardware and these labels."""

    vendor: Vendor
    model: GpuModel | None
    labels: Labels
    stack: GpuStack

    def plain_offer(self, gpus: int) -> Offer:
        """Whole devices, neither partitioned nor shared."""
        model = self.model or GpuModel(vendor="")
        major, _, minor = model.compute.partition(".")
        memory = {"memory_mib": model.memory_mib, "memory_gib": model.memory_mib // 1024}
        facts = {"product": model.product, "family": model.family, "compute_major": major, "compute_minor": minor}
        resources = {self.vendor.resource: gpus} | {name: each * gpus for name, each in model.also.items()}
        return Offer(resources, fill(self.vendor.labels, count=gpus, **facts, **memory))

    def offer(self, gpus: int) -> Offer:
        """Raises UnknownLayout or UnknownConfig."""
        plain, model, stack = self.plain_offer(gpus), self.model, self.stack
        if self.vendor.resource != GPU:  # only NVIDIA's operator partitions and shares
            return plain
        layout = layout_name(self.labels, stack)
        cut = partition(layout, gpus, model, stack)
        labels = {**plain.labels, **_mig_labels(layout, cut, model, stack)}
        resources = {GPU: cut.whole} if cut.whole else {}
        for profile, count in cut.slices.items():
            name = GPU if stack.mig_strategy == "single" else MIG_PREFIX + profile
            resources[name] = count
            labels |= {f"{name}.count": str(count), f"{name}.memory": str(slice_memory_mib(profile))}
            if model and model.product:
                labels[f"{name}.product"] = f"{model.product}-MIG-{profile}"
        return _shared(resources, labels, _sharing_or_raise(self.labels, stack))

    def offer_or_plain(self, gpus: int) -> Offer:
        try:
            return self.offer(gpus)
        except (UnknownLayout, UnknownConfig):
            return self.plain_offer(gpus)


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
        is_shared, product = replicas > 1, f"{name}.product"
        offered[name + SHARED_SUFFIX if is_shared and sharing.renames else name] = count * replicas
        labels[f"{name}.replicas"] = str(replicas)
        labels[f"{name}.sharing-strategy"] = sharing.strategy if is_shared else "none"
        if is_shared and not sharing.renames and product in labels:
            labels[product] += "-SHARED"
    labels["nvidia.com/mps.capable"] = str(sharing.strategy == "mps").lower()
    return Offer(offered, labels)
