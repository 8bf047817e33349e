"""Counts whole GPUs, MIG slices and shares of a GPU apart: a sum of them would mean nothing."""

from collections import Counter, defaultdict
from enum import StrEnum

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.base import EMPTY, Frozen, Labels
from gpu_autoscale.model.gpu_stack import MIG_PREFIX, PRODUCT, SHARED_SUFFIX, label_number
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import GPU, Resources
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.shapes.resources import accelerators_in, sliced_profile

# Besides MIG, AMD's compute partitions and Neuron's cores are parts of one device.
_SLICE_PREFIXES = (MIG_PREFIX, "amd.com/cpx_", "amd.com/qpx_", "amd.com/dpx_", "aws.amazon.com/neuroncore")


class Unit(StrEnum):
    GPU = "GPU"
    SLICE = "slice"
    SHARE = "share"  # time-slicing or MPS


class InUse(Frozen, frozen=True):
    used: int
    total: int


class Holder(Frozen, frozen=True, kw_only=True):
    """What the pods of one namespace hold in one pool."""

    pool: str  # empty for the nodes that are in no pool
    namespace: str
    unit: Unit
    count: int


def unit_of(resource: str, labels: Labels = EMPTY) -> Unit:
    """Only a node's labels tell whether its nvidia.com/gpu is a whole GPU."""
    if resource.endswith(SHARED_SUFFIX) or label_number(labels, f"{resource}.replicas") > 1:
        return Unit.SHARE
    if resource == GPU and labels.get(PRODUCT, "").endswith("-SHARED"):
        return Unit.SHARE
    if resource.startswith(_SLICE_PREFIXES) or (resource == GPU and sliced_profile(labels)):
        return Unit.SLICE
    return Unit.GPU


def by_unit(resources: Resources, labels: Labels, total: int, analysis: Analysis) -> Counter[Unit]:
    """Splits `total`. What the resources do not account for, such as devices held by claim, counts as whole GPUs."""
    counts: Counter[Unit] = Counter()
    for resource, amount in accelerators_in(resources, analysis.is_accelerator).items():
        counts[unit_of(resource, labels)] += amount
    if len(counts) == 1:
        return +Counter(dict.fromkeys(counts, total))
    counts[Unit.GPU] += total - counts.total()
    return +counts


def held_by(pod: Pod, analysis: Analysis) -> Counter[Unit]:
    """What a pod holds on its node, or would hold on the node that it waits for."""
    return by_unit(pod.needs.requests, _labels_under(pod, analysis), analysis.fitter.gpus_of(pod), analysis)


def holders(analysis: Analysis) -> list[Holder]:
    """By pool, the largest first."""
    held: dict[tuple[str, str], Counter[Unit]] = defaultdict(Counter)
    for node in analysis.gpu_nodes:
        placed = analysis.by_name.get(node.name)
        for pod in analysis.pods_by_node.get(node.name, ()):
            if analysis.fitter.gpus_of(pod):
                held[placed.pool.name if placed else "", pod.namespace] += held_by(pod, analysis)
    found = [
        Holder(pool=pool, namespace=namespace, unit=unit, count=count)
        for (pool, namespace), counts in held.items()
        for unit, count in counts.items()
    ]
    return sorted(found, key=lambda each: (not each.pool, each.pool, each.unit, -each.count, each.namespace))


def on_node(node: Node | None, shape: Shape | None, gpus: int, used: int, analysis: Analysis) -> dict[Unit, InUse]:
    """Splits a machine's `gpus` and `used`. Until its node offers any, it goes by the shape."""
    offered: Counter[Unit] = Counter({Unit.GPU: gpus})
    if node and accelerators_in(node.allocatable, analysis.is_accelerator):
        offered = by_unit(node.allocatable, node.labels, gpus, analysis)
    elif shape:
        offered = by_unit(shape.accelerators, shape.labels, gpus, analysis)
    if len(offered) <= 1:
        return {next(iter(offered), Unit.GPU): InUse(used, gpus)}
    held: Counter[Unit] = Counter()
    for pod in analysis.pods_by_node.get(node.name if node else "", ()):
        held += held_by(pod, analysis)
    return {unit: InUse(held[unit], offered[unit]) for unit in Unit if unit in offered}


def pending(analysis: Analysis) -> dict[str, dict[str, int]]:
    """What the waiting pods ask for, by the pool that could help them. The empty name is for those that none can."""
    by_pool: dict[str, Counter[Unit]] = defaultdict(Counter)
    for verdict in analysis.plan.verdicts.values():
        if not any(gate.startswith("kueue.x-k8s.io/") for gate in verdict.pod.gates):  # those count as queued
            by_pool[verdict.pool] += held_by(verdict.pod, analysis)
    return {pool: {unit.value: count for unit, count in counts.items()} for pool, counts in by_pool.items()}


def _labels_under(pod: Pod, analysis: Analysis) -> Labels:
    if pod.node or analysis.missing_rights:
        return _labels_of(pod.node, analysis)
    verdict = analysis.plan.verdicts.get(pod.key)
    if verdict is None:
        return EMPTY
    if verdict.node in analysis.nodes and not verdict.node_group:
        return _labels_of(verdict.node, analysis)
    # A pod that a pool's limit holds back is counted on no MachineSet, so it goes by the first that would suit it.
    names = [verdict.node_group, *(each.node_group for each in verdict.rejections if each.pool == verdict.pool)]
    shapes = (analysis.shapes.get(name) for name in names)
    return next(filter(None, shapes), Shape()).labels


def _labels_of(node: str, analysis: Analysis) -> Labels:
    return analysis.nodes[node].labels if node in analysis.nodes else EMPTY
