"""What is particular to NodePools, and to clusters that also run Karpenter."""

from collections.abc import Iterator

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.wording import SEVERAL_NODE_POOLS, listed
from gpu_autoscale.model.nodes import KARPENTER_POOL, Node
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.shapes import Shape


def shrinks_only_whole(analysis: Analysis) -> Iterator[Finding]:
    if analysis.implied:
        return
    for pool in analysis.plan.pools:
        groups = [analysis.node_groups[each.name] for each in pool.node_groups]
        if len(groups) == 1 and not groups[0].rules.can_pick_machine and pool.max_nodes > 1:
            yield Finding(
                "PoolShrinksOnlyWhole",
                Severity.INFO,
                f"GPUPool/{pool.name}",
                f"{analysis.group_title(groups[0].name)} cannot be told which node to drop, so one busy node keeps up "
                f"to {pool.max_nodes - 1} idle.",
                SEVERAL_NODE_POOLS,
            )


def beside_karpenter(analysis: Analysis) -> Iterator[Finding]:
    """Karpenter's own NodePools are not read, so it goes by the GPU nodes that they have made."""
    if analysis.implied:
        return
    acting = [(pool, e.shape) for pool, e in analysis.node_group_reports if e.shape and pool.mode is not Mode.ADVISE]
    for node in analysis.gpu_nodes:
        if KARPENTER_POOL not in node.labels:
            continue
        if overlapping := [pool.name for pool, shape in acting if _take_the_same_pods(node, shape)]:
            yield Finding(
                "TwoAutoscalers",
                Severity.WARNING,
                f"NodePool.karpenter.sh/{node.labels[KARPENTER_POOL]}",
                f"Karpenter and pool {listed(overlapping)} can both serve the same pod, and each would add a node.",
                "Give each side a taint of its own.",
            )


def _take_the_same_pods(node: Node, shape: Shape) -> bool:
    theirs, ours = (
        {taint.key for taint in taints if taint.effect != "PreferNoSchedule" and not taint.reports_node_state}
        for taints in (node.taints, shape.taints)
    )
    return bool(shape.accelerators.keys() & node.allocatable.keys()) and (theirs <= ours or ours <= theirs)


CHECKS = (shrinks_only_whole, beside_karpenter)
