"""Which metrics are missing, and what that does to the figures."""

from collections.abc import Iterator

from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.analyse.rows import Prices
from gpu_autoscale.audit.history.records import NO_POD
from gpu_autoscale.audit.history.series import LONGEST_SCRAPE_INTERVAL
from gpu_autoscale.audit.history.window import MINUTE, timestamp
from gpu_autoscale.audit.report import LedgerRow
from gpu_autoscale.model.figures import hours
from gpu_autoscale.model.text import count, span


def notes(ledger: Ledger, totals: LedgerRow, prices: Prices) -> list[str]:
    return [*_on_the_record(ledger), *_on_the_metrics(ledger, totals), *_on_prices(ledger, prices)]


def _on_the_record(ledger: Ledger) -> Iterator[str]:
    inventory, window = ledger.inventory, ledger.inventory.window
    if inventory.uncounted:
        yield f"Left out, because they never said how many GPUs they had: {', '.join(inventory.uncounted[:10])}."
    if inventory.guessed_sliced:
        names = ", ".join(inventory.guessed_sliced[:10])
        yield f"Taken as time-sliced, for offering more GPUs than DCGM reports: {names}."
    if not inventory.recorded:
        yield (
            "kube-state-metrics is missing, so nodes count as billed only while DCGM reported on them, time-slicing "
            "and pinning cannot be seen, and there are no queue times."
        )
        return
    first, stop = inventory.recorded[0].start, inventory.recorded[-1].stop
    if first > LONGEST_SCRAPE_INTERVAL:
        yield (
            f"The record begins at {timestamp(window.time(first))}, {span(first * MINUTE)} into the window, which "
            "may reach past Prometheus's retention. Nothing earlier is counted."
        )
    if window.minutes - stop > LONGEST_SCRAPE_INTERVAL:
        yield f"The record ends at {timestamp(window.time(stop))}. Nothing later is counted."
    if missing := stop - first - sum(map(len, inventory.recorded)):
        yield f"Monitoring has gaps of {span(missing * MINUTE)} in all. Nodes seen on both sides count as billed."


def _on_the_metrics(ledger: Ledger, totals: LedgerRow) -> Iterator[str]:
    if totals.mean_utilization_percent is None:
        yield (
            "DCGM metrics are missing (DCGM_FI_DEV_GPU_UTIL, and DCGM_FI_PROF_GR_ENGINE_ACTIVE for MIG), so the "
            "hours that pods held are unknown, not idle. Check that Prometheus scrapes the GPU Operator's exporter."
        )
        return
    if totals.unknown_gpu_hours > 0.01 * totals.billed_gpu_hours:
        yield f"{hours(totals.unknown_gpu_hours)} GPU-hours have no samples. They are in no percentage or saving."
    gauges = {
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": totals.tensor_active_percent,
        "DCGM_FI_DEV_FB_USED": totals.peak_gpu_memory_mib,
    }
    if missing := [metric for metric, value in gauges.items() if value is None]:
        yield f"Missing, so left blank: {' and '.join(missing)}."
    unattributed = sum(gpu_totals.gpu_minutes.sum() for gpu_totals in ledger.workloads.get(NO_POD, {}).values()) / 60
    if unattributed > 0.01 * totals.billed_gpu_hours:
        yield (
            f"GPUs that no pod had asked for computed for {hours(unattributed)} hours. "
            f"They are listed as {NO_POD.name}."
        )


def _on_prices(ledger: Ledger, prices: Prices) -> Iterator[str]:
    pools = {node.pool for node in ledger.inventory.nodes.values()}
    if unknown_pools := sorted(prices.by_pool.keys() - pools):
        yield f"--price names {', '.join(unknown_pools)}, but the pools are {', '.join(sorted(pools))}."
    if prices.by_pool and (unpriced := sorted(pool for pool in pools if prices.of(pool) is None)):
        yield f"There is no total cost, without a price for {count(len(unpriced), 'pool')}: {', '.join(unpriced)}."
