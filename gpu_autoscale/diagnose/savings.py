"""What consolidation would save in each pool, as `status` and `plan` show it."""

from collections.abc import Sequence

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.pools import Mode, Pool
from gpu_autoscale.model.text import count, span
from gpu_autoscale.planner.disruption.savings import NodeSaving, consolidation_savings


class SavedCapacity(Frozen, frozen=True, kw_only=True, rename="camel"):
    nodes: int
    gpus: int
    pods_moved: int
    hourly_cost: float | None  # None unless each of the nodes has a price


class ConsolidationCandidate(Frozen, frozen=True, kw_only=True, rename="camel"):
    node: str
    reason: str
    message: str


class PoolSaving(Frozen, frozen=True, kw_only=True, rename="camel"):
    pool: str
    enabled: bool
    now: SavedCapacity  # by moving only the pods that may be moved as they are
    if_all_pods_agreed: SavedCapacity
    message: str
    candidates: list[ConsolidationCandidate]


def pool_savings(analysis: Analysis) -> list[PoolSaving]:
    by_pool = consolidation_savings(*analysis.decided)
    return [_pool_saving(analysis.pools[name], nodes, analysis.now) for name, nodes in by_pool.items()]


def _pool_saving(pool: Pool, nodes: Sequence[NodeSaving], now: float) -> PoolSaving:
    allowed, at_most = _total([each for each in nodes if each.blocked_by is None]), _total(nodes)
    return PoolSaving(
        pool=pool.name,
        enabled=pool.consolidate_after is not None,
        now=allowed,
        if_all_pods_agreed=at_most,
        message=_summary(pool, allowed, at_most),
        candidates=[_candidate(each, now) for each in nodes],
    )


def _total(nodes: Sequence[NodeSaving]) -> SavedCapacity:
    prices = [each.hourly_price for each in nodes if each.hourly_price is not None]
    return SavedCapacity(
        nodes=len(nodes),
        gpus=sum(each.gpus for each in nodes),
        pods_moved=sum(each.pods for each in nodes),
        hourly_cost=sum(prices) if len(prices) == len(nodes) else None,
    )


def _summary(pool: Pool, allowed: SavedCapacity, at_most: SavedCapacity) -> str:
    if not at_most.nodes:
        return "consolidation would save nothing now"
    if not allowed.nodes:
        saving = f"consolidation would save {_words(at_most)}, if they could all be moved"
    elif allowed == at_most:
        saving = f"consolidation would save {_words(allowed)}"
    else:
        saving = f"consolidation would save {_words(allowed)}, or {_words(at_most)} if they could all be moved"
    if pool.consolidate_after is None:
        return f"{saving}; spec.consolidateAfter turns it on"
    if pool.paused or pool.mode is Mode.ADVISE:
        return f"{saving}; it acts only in Scale mode, and not while the pool is paused"
    return saving


def _words(saved: SavedCapacity) -> str:
    cost = "" if saved.hourly_cost is None else f", {saved.hourly_cost:,.2f} an hour"
    return f"{count(saved.nodes, 'node')} ({count(saved.gpus, 'GPU')}{cost}) by moving {count(saved.pods_moved, 'pod')}"


def _candidate(saving: NodeSaving, now: float) -> ConsolidationCandidate:
    if saving.draining:
        reason, message = "Consolidating", "it is being emptied"
    elif because := saving.blocked_by or saving.postponed_by:
        reason, message = because.code, f"it stays because {because.words(now)}"
    elif saving.due_at is not None and saving.due_at > now:
        reason, message = "FitsElsewhere", f"it is emptied in {span(saving.due_at - now)}, if its pods still fit"
    else:
        reason, message = "FitsElsewhere", "its pods fit on other busy nodes, and may be moved"
    return ConsolidationCandidate(node=saving.node, reason=reason, message=message)
