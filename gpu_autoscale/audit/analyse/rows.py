"""The ledger's tables, in hours and money."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from gpu_autoscale.audit.analyse.attribution import LedgerPart
from gpu_autoscale.audit.analyse.ledger import GpuTotals, Ledger
from gpu_autoscale.audit.report import PARTS, LedgerRow
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.money import PoolUse, Share, share_out

Entries = list[tuple[str, GpuTotals]]  # each with its pool, which sets its price


class Prices(Frozen, frozen=True):
    """The price of one physical GPU for an hour."""

    default: float | None = None
    by_pool: Mapping[str, float] = {}

    def of(self, pool: str) -> float | None:
        return self.by_pool.get(pool, self.default)

    def cost(self, gpu_hours: Iterable[tuple[str, float]]) -> float | None:
        """The cost of (pool, hours) pairs. None if any pool has no price, because a partial sum would mislead."""
        total = 0.0
        for pool, hours in gpu_hours:
            if (price := self.of(pool)) is None:
                return None
            total += price * hours
        return round(total, 2)


def with_node_prices(given: Prices, by_node_group: Mapping[str, float], ledger: Ledger) -> Prices:
    """The GPUPools' prices come first. A pool whose nodes differ in price gets their mean over its billed time."""
    billed = defaultdict(list)
    for name, gpu_totals in ledger.nodes.items():
        node = ledger.inventory.nodes[name]
        own = by_node_group.get(node.node_group)
        price = given.of(node.pool) if own is None else own / node.hardware.gpus
        if minutes := gpu_totals.gpu_minutes.sum():
            billed[node.pool].append((price, minutes, own is not None))
    means = {
        pool: float(sum((price or 0) * minutes for price, minutes, _ in nodes) / sum(each[1] for each in nodes))
        for pool, nodes in billed.items()
        if any(own for _, _, own in nodes) and all(price is not None for price, _, _ in nodes)
    }
    return Prices(given.default, {**given.by_pool, **means})


def total_row(ledger: Ledger, prices: Prices) -> LedgerRow:
    return _row(
        "total", [(ledger.inventory.nodes[name].pool, gpu_totals) for name, gpu_totals in ledger.nodes.items()], prices
    )


def pool_rows(ledger: Ledger, prices: Prices) -> list[LedgerRow]:
    pools: defaultdict[str, Entries] = defaultdict(list)
    for name, gpu_totals in ledger.nodes.items():
        pool = ledger.inventory.nodes[name].pool
        pools[pool].append((pool, gpu_totals))
    return _largest_first(_row(pool, entries, prices, pool=pool) for pool, entries in pools.items())


def node_rows(ledger: Ledger, prices: Prices) -> list[LedgerRow]:
    nodes = ((ledger.inventory.nodes[name], gpu_totals) for name, gpu_totals in ledger.nodes.items())
    return _largest_first(
        _row(node.name, [(node.pool, gpu_totals)], prices, pool=node.pool) for node, gpu_totals in nodes
    )


def namespace_rows(ledger: Ledger, prices: Prices) -> list[LedgerRow]:
    namespaces: defaultdict[str, Entries] = defaultdict(list)
    for workload, pools in ledger.workloads.items():
        namespaces[workload.namespace or workload.name] += pools.items()
    rows = _largest_first(_row(name, entries, prices) for name, entries in namespaces.items())
    shares = shares_of(ledger, prices)[0]
    return [_with_share(row, shares[row.name]) if row.cost is not None else row for row in rows]


def _with_share(row: LedgerRow, share: Share) -> LedgerRow:
    return replace(row, cost=round(sum(share), 2), used_cost=share.used, shared_cost=share.shared)


def shares_of(ledger: Ledger, prices: Prices) -> tuple[dict[str, Share], float]:
    held: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for workload, pools in ledger.workloads.items():
        for pool, gpu_totals in pools.items():
            held[pool][workload.namespace or workload.name] += gpu_totals.gpu_minutes.sum() / 60
    return share_out(PoolUse(e.cost or 0, e.billed_gpu_hours, held[e.name]) for e in pool_rows(ledger, prices))


def workload_rows(ledger: Ledger, prices: Prices) -> list[LedgerRow]:
    return _largest_first(
        _row(it.name, list(pools.items()), prices, pool=", ".join(sorted(pools)), namespace=it.namespace, kind=it.kind)
        for it, pools in ledger.workloads.items()
    )


def _largest_first(rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    return sorted((row for row in rows if row.billed_gpu_hours), key=lambda row: (-row.billed_gpu_hours, row.name))


def _row(name: str, entries: Entries, prices: Prices, pool: str = "", namespace: str = "", kind: str = "") -> LedgerRow:
    whole = GpuTotals.of(gpu_totals for _, gpu_totals in entries)
    hours = np.round(whole.gpu_minutes / 60, 4).tolist()
    billed, useful = round(sum(hours), 4), hours[LedgerPart.USEFUL]
    known = billed - hours[LedgerPart.UNKNOWN]
    by_pool = [(pool, (gpu_totals.gpu_minutes / 60).tolist()) for pool, gpu_totals in entries]
    costs = {key: prices.cost((pool, each[part]) for pool, each in by_pool) for part, key in enumerate(PARTS)}
    by_part = None if None in costs.values() else {key: cost or 0.0 for key, cost in costs.items()}
    cost = round(sum(by_part.values()), 2) if by_part else None
    cost_per_useful_hour = None
    if by_part and useful:
        cost_per_useful_hour = round((sum(by_part.values()) - by_part["unknown"]) / useful, 4)
    return LedgerRow(
        name=name,
        pool=pool,
        namespace=namespace,
        kind=kind,
        billed_gpu_hours=billed,
        **{f"{field}_gpu_hours": hours[part] for part, (field, _, _) in enumerate(PARTS.values())},
        useful_percent=round(100 * useful / known, 2) if known > 0 and whole.utilisation.value is not None else None,
        cost=cost,
        cost_by_part=by_part,
        cost_per_useful_gpu_hour=cost_per_useful_hour,
        mean_utilization_percent=_rounded(whole.utilisation.value),
        tensor_active_percent=_rounded(whole.tensor_active.value),
        peak_gpu_memory_mib=whole.peak_memory,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
