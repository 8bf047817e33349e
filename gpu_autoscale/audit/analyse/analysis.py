"""From the recorded history to the ledger, and from the ledger to the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from gpu_autoscale.audit.analyse import rows, wait_times
from gpu_autoscale.audit.analyse.advice import ranking
from gpu_autoscale.audit.analyse.advice.idle_holders import idle_holders
from gpu_autoscale.audit.analyse.advice.oom_kills import oom_kills
from gpu_autoscale.audit.analyse.advice.own_or_rent import OwnershipCosts, own_or_rent
from gpu_autoscale.audit.analyse.advice.scaling import fixed_or_autoscaled
from gpu_autoscale.audit.analyse.advice.sizing import right_sizing
from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.analyse.notes import notes
from gpu_autoscale.audit.history.records import DayRecord, Inventory
from gpu_autoscale.audit.history.window import MINUTE, timestamp
from gpu_autoscale.audit.report import PARTS, Report, StageDuration, Timeline
from gpu_autoscale.model.base import EMPTY, Frozen


class AuditOptions(Frozen, frozen=True, kw_only=True):
    idle_below: float = 5
    prices: rows.Prices = rows.Prices()
    node_prices: Mapping[str, float] = EMPTY  # by node group, from the GPUPools
    pool_label: str = ""
    max_wait: float | None = None
    ownership: OwnershipCosts | None = None


def build_ledger(
    inventory: Inventory, days: Iterable[DayRecord], options: AuditOptions, advance: Callable[[], None] = lambda: None
) -> Ledger:
    ledger = Ledger(inventory, options.idle_below)
    for day in days:
        ledger.add(day)
        advance()
    ledger.runs.finish()
    return ledger


def build_report(
    ledger: Ledger,
    options: AuditOptions,
    *,
    source: str | None,
    stages: list[StageDuration],
    warnings: Sequence[str] = (),
) -> Report:
    """`source` is the Prometheus address, or None for made-up data."""
    prices, window = rows.with_node_prices(options.prices, options.node_prices, ledger), ledger.inventory.window
    totals, pools = rows.total_row(ledger, prices), rows.pool_rows(ledger, prices)
    workloads = rows.workload_rows(ledger, prices)
    holders, kills = idle_holders(ledger.runs, prices), oom_kills(ledger, prices)
    sizing, cold_start = right_sizing(ledger, kills), wait_times.cold_start(ledger, stages)
    scaling = fixed_or_autoscaled(ledger, pools, cold_start.node_boot, prices, options.max_wait)
    candidates = (
        ranking.of_pools(scaling, pools),
        ranking.of_idle_holders(holders),
        ranking.of_sizing(sizing, workloads),
        ranking.of_oom_kills(kills),
    )
    return Report(
        source=source or "made-up data",
        made_up=source is None,
        start=timestamp(window.start),
        end=timestamp(window.end),
        idle_below_percent=options.idle_below,
        totals=totals,
        unassigned_cost=None if totals.cost is None else rows.shares_of(ledger, prices)[1],
        changes=ranking.rank(candidates, totals.billed_gpu_hours),
        notes=[*warnings, *notes(ledger, totals, prices)],
        pools=pools,
        nodes=rows.node_rows(ledger, prices),
        namespaces=rows.namespace_rows(ledger, prices),
        workloads=workloads,
        idle_holders=holders,
        fixed_or_autoscaled=scaling,
        own_or_rent=own_or_rent(options.ownership, totals.useful_percent) if options.ownership else None,
        right_sizing=sizing,
        oom_kills=kills,
        queue=wait_times.queue(ledger),
        cold_start=cold_start,
        timeline=_timeline(ledger),
    )


def _timeline(ledger: Ledger) -> Timeline:
    minutes = np.bincount(np.arange(ledger.inventory.window.minutes) // ledger.bucket)
    gpus = np.round(ledger.timeline / minutes, 3).tolist()
    return Timeline(step_seconds=ledger.bucket * MINUTE, gpus=dict(zip(PARTS, gpus, strict=True)))
