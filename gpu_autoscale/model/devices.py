"""Dynamic Resource Allocation."""

from collections.abc import Mapping

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap


class Device(Frozen, frozen=True, kw_only=True):
    driver: str
    name: str = ""
    attributes: FrozenMap[str | int | bool] = EMPTY
    capacity: FrozenMap[str] = EMPTY


class Devices(Frozen, frozen=True, kw_only=True):
    by_node: Mapping[str, tuple[Device, ...]] = EMPTY  # accelerators in published ResourceSlices
