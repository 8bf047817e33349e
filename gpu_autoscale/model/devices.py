"""Dynamic Resource Allocation."""

import re
from collections.abc import Mapping
from functools import lru_cache

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import NodeTerm, Toleration

DEVICES = "devices"  # stands among resources for a node's accelerators that are handed out by claim

_ACCELERATOR_WORDS = {"gpu", "vgpu", "mig", "tpu", "npu", "neuron", "gaudi", "habana", "accelerator"}
_OTHER_WORDS = {
    "net",
    "network",
    "networking",
    "dranet",
    "nic",
    "sriov",
    "sriovnetwork",
    "rdma",
    "efa",
    "cpu",
    "memory",
}


@lru_cache(maxsize=1024)
def names_accelerator(name: str) -> bool | None:
    """Whether a driver's or class's name says that it hands out accelerators. None where it does not say."""
    words = set(re.split(r"[.-]", name))
    if words & _ACCELERATOR_WORDS:
        return True
    # NVIDIA's compute domains are NVLink channels, claimed beside the GPUs.
    return False if words & _OTHER_WORDS or name.startswith("compute-domain") else None


class Device(Frozen, frozen=True, kw_only=True, cache_hash=True):
    driver: str
    name: str = ""
    pool: str = ""
    attributes: FrozenMap[str | int | bool] = EMPTY  # a version is held as its text
    capacity: FrozenMap[str] = EMPTY
    taints: tuple[Taint, ...] = ()
    presumed: bool = False  # neither seen nor declared, so any attribute may yet turn up


class DeviceClass(Frozen, frozen=True, kw_only=True):
    name: str
    selectors: tuple[str, ...] = ()  # CEL
    extended_resource: str = ""  # lets a plain limit on this resource be met by these devices


class DeviceChoice(Frozen, frozen=True, kw_only=True):
    """One way to meet a request."""

    name: str = ""  # `request`, or `request/subrequest`
    device_class: str
    count: int | None = 1  # None means every matching device of the node
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class SameAttribute(Frozen, frozen=True):
    attribute: str
    requests: tuple[str, ...] = ()  # empty means all of the claim's


class AllocatedDevice(Frozen, frozen=True):
    driver: str
    pool: str
    name: str
    exclusive: bool = True  # admin access leaves the device free for others


class DeviceClaim(Frozen, frozen=True, kw_only=True):
    """A ResourceClaim, or the template of one."""

    namespace: str
    name: str
    requests: tuple[tuple[DeviceChoice, ...], ...] = ()  # each request's choices, best first
    constraints: tuple[SameAttribute, ...] = ()
    allocation: tuple[AllocatedDevice, ...] | None = None
    node_affinity: tuple[NodeTerm, ...] = ()  # where the allocation can be used
    deleting: bool = False


class DeviceSlice(Frozen, frozen=True, kw_only=True):
    driver: str
    pool: str
    node: str = ""
    generation: int = 0
    slices_in_pool: int = 1
    devices: tuple[Device, ...] = ()


class Devices(Frozen, frozen=True, kw_only=True):
    by_node: Mapping[str, tuple[Device, ...]] = EMPTY  # accelerators in published ResourceSlices
    classes: Mapping[str, DeviceClass] = EMPTY
    claims: Mapping[str, DeviceClaim] = EMPTY  # by namespace/name
    templates: Mapping[str, DeviceClaim] = EMPTY  # by namespace/name
