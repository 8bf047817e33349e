"""Kueue's flavors and queues, to match the pools."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init import Proposal
from gpu_autoscale.diagnose.init.pools import drafts, shape_or_problem
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, PRODUCT, SHARING_CONFIG
from gpu_autoscale.model.quantities import CPU, GIB, MEMORY, format_amount
from gpu_autoscale.model.shapes import Shape

COHORT, LOCAL_QUEUE = "gpus", "gpus"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_UNITS = {CPU: 1000, MEMORY: GIB}  # quota is shared out in whole CPUs and whole GiB


class _PoolCapacity(NamedTuple):
    name: str
    shapes: Sequence[Shape]
    max_nodes: int

    def total(self, resource: str) -> int:
        most = self.max_nodes * min(shape.allocatable.get(resource, 0) for shape in self.shapes)
        return most // _UNITS.get(resource, 1)


def queues_for(analysis: Analysis, teams: Sequence[str], version: str) -> Iterator[Proposal]:
    """Each team is promised an equal share of every pool, and may borrow what the others leave unused."""
    capacities, api_version = _capacities(analysis), f"kueue.x-k8s.io/{version}"
    if not capacities:
        raise UserError("No pool's nodes are known well enough to give it a quota.", "See `oc gpu-autoscale doctor`.")

    def manifest(kind: str, spec: dict[str, Any], **metadata: str) -> dict[str, Any]:
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    for pool in capacities:
        labels = _selector(pool, capacities)
        others = [other.name for other in capacities if _competes(other, pool) and _selects(labels, other)]
        remark = f"These labels select pool {', '.join(others)} too. Give each pool's MachineSets a label of their own."
        taints = dict.fromkeys((taint.key, taint.effect) for shape in pool.shapes for taint in shape.taints)
        tolerations = [{"key": key, "operator": "Exists", "effect": effect} for key, effect in taints]
        spec = {"nodeLabels": labels, **({"tolerations": tolerations} if tolerations else {})}
        yield Proposal(manifest("ResourceFlavor", spec, name=pool.name), (remark,) if others else ())
    resources = [
        CPU,
        MEMORY,
        *sorted({name for each in capacities for shape in each.shapes for name in shape.accelerators}),
    ]
    for rank, team in enumerate(teams):
        flavors = [
            {"name": each.name, "resources": [_quota(each, name, rank, len(teams)) for name in resources]}
            for each in capacities
        ]
        spec = {
            "cohort" if version == "v1beta1" else "cohortName": COHORT,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}},
            "resourceGroups": [{"coveredResources": resources, "flavors": flavors}],
        }
        remark = (
            f"{team} may borrow what the other teams leave unused. To take it back at once, at the cost of the "
            "borrower's running jobs, set spec.preemption.reclaimWithinCohort: Any."
        )
        yield Proposal(manifest("ClusterQueue", spec, name=team), (remark,) if rank == 0 and len(teams) > 1 else ())
        remark = f"Label GPU jobs, and only those, kueue.x-k8s.io/queue-name: {LOCAL_QUEUE}"
        local = manifest("LocalQueue", {"clusterQueue": team}, name=LOCAL_QUEUE, namespace=team)
        yield Proposal(local, (remark,) if rank == 0 else ())


def existing_queue_remarks(analysis: Analysis) -> Iterator[str]:
    if names := sorted(analysis.evidence.queues.cluster_queues):
        yield (
            f"The cluster has ClusterQueues already: {listed(names)}. Applying all of this replaces any of the same "
            "name, and adds quota beside the others. To keep your queues, copy only the flavors into them."
        )


def _capacities(analysis: Analysis) -> list[_PoolCapacity]:
    """The pools that exist, and those that `init` proposes."""
    pools = [] if analysis.implied else [(p.name, p.node_groups, p.max_nodes) for p in analysis.snapshot.pools]
    pools += [
        (draft.name, tuple(each.name for each in draft.node_groups), draft.max_nodes) for draft in drafts(analysis)
    ]
    found = []
    for name, names, max_nodes in pools:
        known = (
            shape_or_problem(analysis.node_groups[each], analysis) for each in names if each in analysis.node_groups
        )
        if shapes := [shape for shape in known if isinstance(shape, Shape) and shape.accelerators]:
            found.append(_PoolCapacity(name, shapes, max_nodes))
    return found


def _selector(pool: _PoolCapacity, capacities: Sequence[_PoolCapacity]) -> dict[str, str]:
    """The fewest labels, of those on all its nodes, that tell it from the other pools."""
    common = dict(set.intersection(*(set(shape.labels.items()) for shape in pool.shapes)))
    own = sorted(
        key for key in common if "kubernetes.io/" not in key and not key.startswith(("nvidia.com/", "topology."))
    )
    labels: dict[str, str] = {}
    for key in (_INSTANCE_TYPE, MIG_CONFIG, SHARING_CONFIG, *own, PRODUCT, "nvidia.com/gpu.present"):
        also_selected = [other for other in capacities if other is not pool and _selects(labels, other)]
        if key in common and (not labels or any(not _selects({key: common[key]}, other) for other in also_selected)):
            labels[key] = common[key]
    return labels


def _competes(one: _PoolCapacity, other: _PoolCapacity) -> bool:
    return one is not other and bool(one.shapes[0].accelerators.keys() & other.shapes[0].accelerators.keys())


def _selects(labels: dict[str, str], pool: _PoolCapacity) -> bool:
    return any(labels.items() <= shape.labels.items() for shape in pool.shapes)


def _quota(pool: _PoolCapacity, resource: str, rank: int, teams: int) -> dict[str, str]:
    total, unit = pool.total(resource), _UNITS.get(resource, 1)
    share, remainder = divmod(total, teams)
    if rank < remainder:
        share += 1
    quota = {"name": resource, "nominalQuota": format_amount(resource, share * unit)}
    return quota | {"borrowingLimit": format_amount(resource, (total - share) * unit)} if total > share else quota
