"""This month's spend against the caps, and the nodes that it leaves out."""

from collections.abc import Iterator
from itertools import pairwise

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act
from gpu_autoscale.diagnose.wording import PLUGIN, listed
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.text import count, format_time
from gpu_autoscale.planner.state.costs import next_month_start


class MonthlySpend(Frozen, frozen=True, kw_only=True, rename="camel"):
    """In the currency of the pools' prices, for the calendar month in UTC."""

    hourly: float
    hourly_cap: float | None
    this_month: float | None  # None until a scaler has recorded any
    month_end: float | None  # if the hourly cost stays as it is, but for reservations
    monthly_cap: float | None
    cap_reached_at: str | None  # when that would reach the monthly cap, if it is still to come this month
    unpriced_nodes: tuple[str, ...]  # left out of every figure above


def monthly_spend(analysis: Analysis) -> MonthlySpend | None:
    """None where no price or cap on money is set."""
    policy, totals = analysis.snapshot.policy, analysis.plan.totals
    priced = any(each.hourly_price for _, each in analysis.node_group_reports)
    if not (priced or totals.monthly_cost or _has_money_cap(analysis)):
        return None
    # A scaler records the spend whenever the hourly cost changes, so with nothing running there may be no record.
    recorded = bool(analysis.snapshot.memory.spend.at) or (analysis.leader is not None and not totals.hourly_cost)
    cap, month_end, reached_at = policy.max_monthly_cost, totals.monthly_cost, None
    for start, end, hourly in _rest_of_month(analysis):
        before, month_end = month_end, month_end + hourly * (end - start) / 3600
        if recorded and cap is not None and before < cap < month_end:
            reached_at = format_time(start + 3600 * (cap - before) / hourly)
    return MonthlySpend(
        hourly=round(totals.hourly_cost, 2),
        hourly_cap=policy.max_hourly_cost,
        this_month=round(totals.monthly_cost, 2) if recorded else None,
        month_end=round(month_end, 2) if recorded else None,
        monthly_cap=cap,
        cap_reached_at=reached_at,
        unpriced_nodes=(*_unpriced_in_pools(analysis), *_outside_pools(analysis)),
    )


def _rest_of_month(analysis: Analysis) -> Iterator[tuple[float, float, float]]:
    """Stretches of time, each with its hourly cost: today's, and that of the nodes which reservations will add."""
    now, last = analysis.now, next_month_start(analysis.now)
    windows = [each for pool in analysis.pools.values() for each in pool.reservations]
    edges = sorted({now, last, *(edge for each in windows for edge in (each.start, each.end) if now < edge < last)})
    for start, end in pairwise(edges):
        hourly = analysis.plan.totals.hourly_cost
        for pool in analysis.plan.pools:
            open_ones = (each for each in analysis.pools[pool.name].reservations if each.start <= start < each.end)
            reserved = min(max((each.min_nodes for each in open_ones), default=0), pool.max_nodes)
            price = min((each.hourly_price or 0 for each in pool.node_groups), default=0)
            hourly += price * max(0, reserved - sum(len(each.machines) for each in pool.node_groups))
        yield start, end, hourly


def unpriced_under_cap(analysis: Analysis) -> list[Answer]:
    """The GPU nodes that cost money which a cap on money does not count."""
    if not _has_money_cap(analysis):
        return []
    found = []
    if nodes := _unpriced_in_pools(analysis):
        pools = listed(analysis.by_name[name].pool.name for name in nodes)
        found.append(
            _unpriced(
                nodes, "with no price", f"No node that costs money is added until pool {pools} has spec.hourlyPrice."
            )
        )
    if nodes := _outside_pools(analysis):
        fix = f"Name their node groups in a pool that has a price, such as one from `{PLUGIN} init`."
        found.append(_unpriced(nodes, "in no pool, and so with no price", fix))
    return found


def _unpriced(nodes: list[str], which: str, fix: str) -> Answer:
    message = f"The cap on cost leaves out {count(len(nodes), 'GPU node')} {which}: {listed(nodes)}."
    return Answer("UnpricedNodes", message, act(fix))


def _has_money_cap(analysis: Analysis) -> bool:
    policy = analysis.snapshot.policy
    return policy.max_hourly_cost is not None or policy.max_monthly_cost is not None


def _unpriced_in_pools(analysis: Analysis) -> list[str]:
    return [each.name for each in analysis.machines if each.node_group.hourly_price is None]


def _outside_pools(analysis: Analysis) -> list[str]:
    return [node.name for node in analysis.gpu_nodes if node.name not in analysis.by_name]
