"""Digests that say whether a stored shape still applies.

They are stored in the pool's status, so every key that is hashed is spelled out here.
Renaming a field of the model, or adding one, must not change a digest.
"""

from functools import lru_cache

from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import GpuStack, MigRule
from gpu_autoscale.model.machines import Template
from gpu_autoscale.model.shapes import ShapeOverride, digest
from gpu_autoscale.planner.shapes.device_plugin import sharing_of
from gpu_autoscale.planner.shapes.mig import layout_name, mig_strategy


@lru_cache(maxsize=4096)
def configuration_fingerprint(template: Template, stack: GpuStack) -> str:
    """Changes when the template changes, or the MIG layout or sharing config that applies to it."""
    mig: object = ""
    if layout := layout_name(template.labels, stack):
        rules = stack.mig_layouts.get(layout)
        mig = (
            layout,
            mig_strategy(template.labels, stack),
            None if rules is None else [_mig_rule(rule) for rule in rules],
        )
    sharing = None
    if config := sharing_of(template.labels, stack):
        sharing = (config.replicas, config.renames, config.strategy)
    return digest(template.fingerprint, mig, sharing, stack.device_plugin)


def shape_fingerprint(template: Template, stack: GpuStack, override: ShapeOverride) -> str:
    """Also changes when the pool's `spec.node` does."""
    declared = {
        "allocatable": override.allocatable,
        "labels": override.labels,
        "gpus": override.gpus,
        "devices": [_device(device) for device in override.devices],
    }
    return digest(configuration_fingerprint(template, stack), declared)


def _mig_rule(rule: MigRule) -> dict[str, object]:
    return {"devices": rule.devices, "pci_ids": rule.pci_ids, "enabled": rule.enabled, "slices": rule.slices}


def _device(device: Device) -> dict[str, object]:
    return {
        "driver": device.driver,
        "name": device.name,
        "pool": device.pool,
        "attributes": device.attributes,
        "capacity": device.capacity,
        "presumed": device.presumed,
    }
