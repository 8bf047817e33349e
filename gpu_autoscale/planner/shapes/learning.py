"""What to remember of a MachineSet's nodes, for when it has none."""

from collections.abc import Sequence
from functools import lru_cache
from heapq import nlargest
from typing import cast

import msgspec

from gpu_autoscale.catalog.accelerators import vendors
from gpu_autoscale.model.base import FrozenMap, Labels
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_OFF, NFD, SHARING_CONFIG, GpuStack
from gpu_autoscale.model.machines import Machine, MachineSet, Template
from gpu_autoscale.model.nodes import DOMAIN, HOSTNAME, Node, Taint
from gpu_autoscale.model.quantities import GPU, Resources
from gpu_autoscale.model.shapes import LearnedShape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint
from gpu_autoscale.planner.shapes.offer import sharing_of
from gpu_autoscale.planner.shapes.resources import accelerators_in, is_vendor_resource, label_number
from gpu_autoscale.planner.shapes.shape import fingerprint_of
from gpu_autoscale.planner.shapes.surroundings import Same

_OWN_LABELS = (
    HOSTNAME,
    f"{DOMAIN}/",
    "nvidia.com/gfd.timestamp",
    "nvidia.com/gpu-driver-upgrade",
    "nvidia.com/gpu.clique",
    "topology.k8s.aws/network-node-layer",
    "k8s.ovn.org/",
    "ibm-cloud.kubernetes.io/internal-ip",
    "ibm-cloud.kubernetes.io/vpc-instance-id",
    "ibm-cloud.kubernetes.io/worker-id",
)
_OWN_ATTRIBUTES = ("uuid", "serial")
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.", "ToBeDeletedByClusterAutoscaler")


def learn(
    machine_set: MachineSet, learned: LearnedShape | None, usable: Sequence[tuple[Machine, Node]], snapshot: Snapshot
) -> LearnedShape | None:
    """The two newest sound nodes teach, so that one odd node changes nothing and two in a row do."""
    template, stack = machine_set.template, snapshot.gpu_stack
    current = (pair for pair in usable if pair[0].template == template.fingerprint)
    newest_first = nlargest(_NODES_TO_TRY, current, key=lambda pair: (pair[0].created, pair[0].name))
    shown = (
        _shown_by(Same(node), machine.name, snapshot.devices.by_node.get(node.name, ()), template, stack)
        for machine, node in newest_first
    )
    return _lesson(learned, tuple(filter(None, shown))[:2], fingerprint_of(template, stack))


_NODES_TO_TRY = 4


@lru_cache(maxsize=256)
def _lesson(learned: LearnedShape | None, shown: tuple[LearnedShape, ...], fingerprint: str) -> LearnedShape | None:
    if learned and learned.fingerprint != fingerprint:
        learned = None
    if not shown:
        return learned and msgspec.structs.replace(learned, taints=tuple(filter(_marks_hardware, learned.taints)))
    best = max(shown, key=lambda each: sum(accelerators_in(each.allocatable).values()) + len(each.devices))
    labels = {key: value for key, value in best.labels.items() if all(each.labels.get(key) == value for each in shown)}
    if learned:  # any other label that appears later was put on those nodes by hand
        labels = {key: value for key, value in labels.items() if key in learned.labels or _describes_hardware(key)}
    taints = (t for t in best.taints if all(t in each.taints for each in shown) and (shown[1:] or _marks_hardware(t)))
    steady = learned and _is_close(learned.allocatable, best.allocatable)
    return LearnedShape(
        fingerprint=fingerprint,
        allocatable=learned.allocatable if learned and steady else best.allocatable,
        labels=FrozenMap(labels),
        taints=tuple(taints),
        devices=best.devices,
    )


@lru_cache(maxsize=256)
def _shown_by(
    key: Same, machine: str, devices: tuple[Device, ...], template: Template, stack: GpuStack
) -> LearnedShape | None:
    """All that could be true of the node's siblings too. None if it is no example of what the template makes."""
    node = cast("Node", key.value)
    if node.updating or _has_sick_devices(node) or not _follows_config(node.labels, template, stack):
        return None
    labels = {
        name: value
        for name, value in sorted(node.labels.items())
        if not name.startswith(_OWN_LABELS) and value not in (node.name, machine)
    }
    return LearnedShape(
        fingerprint="",
        allocatable=FrozenMap({name: amount for name, amount in sorted(node.allocatable.items()) if amount > 0}),
        labels=FrozenMap(labels),
        taints=tuple(Taint(t.key, t.value, t.effect) for t in node.taints if _may_last(t, template)),
        devices=tuple(map(_anonymous, devices)),
    )


def _has_sick_devices(node: Node) -> bool:
    return any(node.allocatable.get(name, 0) < amount for name, amount in accelerators_in(node.capacity).items())


def _follows_config(labels: Labels, template: Template, stack: GpuStack) -> bool:
    """Not if someone relabelled the node, or its device plugin has yet to read a changed ConfigMap."""
    defaults = {MIG_CONFIG: stack.default_mig_layout or MIG_OFF, SHARING_CONFIG: stack.default_sharing}
    if any(labels.get(key, default) != template.labels.get(key, default) for key, default in defaults.items()):
        return False
    sharing, replicas = sharing_of(labels, stack), label_number(labels, f"{GPU}.replicas")
    return not (stack.sharing_config_map and sharing and replicas) or replicas == sharing.replicas.get(GPU, 1)


def _may_last(taint: Taint, template: Template) -> bool:
    passing = taint.ours or is_bring_up_taint(taint) or taint.key.startswith(_PASSING_TAINTS)
    return not passing and taint.effect != "PreferNoSchedule" and taint not in template.taints


def _marks_hardware(taint: Taint) -> bool:
    """Any other taint is believed only while two nodes carry it: one kept in error would keep the pool asleep."""
    return is_vendor_resource(taint.key) or taint.key.startswith(NFD)


def _describes_hardware(label: str) -> bool:
    domain = label.rpartition("/")[0]
    known = ("kubernetes.io", *(domain for vendor in vendors().values() for domain in vendor.domains))
    return domain.startswith("topology.") or (domain.endswith(known) and not domain.startswith("node-role."))


def _anonymous(device: Device) -> Device:
    attributes = {
        name: value for name, value in device.attributes.items() if not name.lower().endswith(_OWN_ATTRIBUTES)
    }
    return Device(driver=device.driver, attributes=FrozenMap(attributes), capacity=device.capacity)


def _is_close(known: Resources, shown: Resources) -> bool:
    """Machines of one type differ by a few pages of memory. The lowest figure stands."""
    return known.keys() == shown.keys() and all(0 <= shown[name] - known[name] <= known[name] // 500 for name in known)
