"""Kueue's flavor and queues, to match the pools."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init import Proposal
from gpu_autoscale.diagnose.init.pools import drafts, shape_or_problem
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.quantities import CPU, DISK, MEMORY, PODS, is_bytes
from gpu_autoscale.model.shapes import Shape

COHORT = FLAVOR = LOCAL_QUEUE = "gpus"
_ALWAYS_COVERED = (CPU, MEMORY, DISK, "hugepages-1Gi", "hugepages-2Mi")
_ONE_FLAVOR = (
    "One flavor for all pools: Kueue picks a flavor by quota, and would pin a job to nodes that it does not fit. The "
    "scaler picks the pool. For a quota on one GPU model, add a flavor with nodeLabels, and have jobs select them."
)


class _PoolCapacity(NamedTuple):
    shapes: Sequence[Shape]
    max_nodes: int


def queues_for(analysis: Analysis, teams: Sequence[str], version: str) -> Iterator[Proposal]:
    """Each team is promised an equal share of the GPUs, and may borrow what the others leave unused."""
    capacities, api_version = _capacities(analysis), f"kueue.x-k8s.io/{version}"
    if not capacities:
        raise UserError("No pool's nodes are known well enough to give it a quota.", "See `oc gpu-autoscale doctor`.")

    def manifest(kind: str, spec: dict[str, Any], **metadata: str) -> dict[str, Any]:
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    shapes = [shape for pool in capacities for shape in pool.shapes]
    taints = dict.fromkeys((taint.key, taint.effect) for shape in shapes for taint in shape.taints)
    tolerations = [{"key": key, "operator": "Exists", "effect": effect} for key, effect in taints]
    flavor = manifest("ResourceFlavor", {"tolerations": tolerations} if tolerations else {}, name=FLAVOR)
    yield Proposal(flavor, (_ONE_FLAVOR,))
    gpus = {
        name: sum(pool.max_nodes * max(shape.accelerators.get(name, 0) for shape in pool.shapes) for pool in capacities)
        for name in sorted({name for shape in shapes for name in shape.accelerators})
    }
    # Kueue admits nothing that asks for a resource which the queue does not cover.
    others = sorted({*_ALWAYS_COVERED, *(name for shape in shapes for name in shape.allocatable)} - {*gpus, PODS})
    plenty = [{"name": name, "nominalQuota": "1Pi" if is_bytes(name) else "1M"} for name in others]
    for rank, team in enumerate(teams):
        quotas = [*(_share(name, total, rank, len(teams)) for name, total in gpus.items()), *plenty]
        spec = {
            "cohort" if version == "v1beta1" else "cohortName": COHORT,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}},
            "resourceGroups": [
                {"coveredResources": [*gpus, *others], "flavors": [{"name": FLAVOR, "resources": quotas}]}
            ],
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
            "name, and adds quota beside the others. To keep your queues, copy only the flavor into them."
        )


def _capacities(analysis: Analysis) -> list[_PoolCapacity]:
    """The pools that exist, and those that `init` proposes."""
    pools = [] if analysis.implied else [(p.node_groups, p.max_nodes) for p in analysis.snapshot.pools]
    pools += [(tuple(each.name for each in draft.node_groups), draft.max_nodes) for draft in drafts(analysis)]
    found = []
    for names, max_nodes in pools:
        known = (
            shape_or_problem(analysis.node_groups[each], analysis) for each in names if each in analysis.node_groups
        )
        if shapes := [shape for shape in known if isinstance(shape, Shape) and shape.accelerators]:
            found.append(_PoolCapacity(shapes, max_nodes))
    return found


def _share(resource: str, total: int, rank: int, teams: int) -> dict[str, str]:
    share = total // teams + (rank < total % teams)
    quota = {"name": resource, "nominalQuota": str(share)}
    return quota | {"borrowingLimit": str(total - share)} if total > share else quota
