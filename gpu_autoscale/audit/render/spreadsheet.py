"""The ledger as CSV: one row for the total and for each pool, node, namespace and workload."""

import msgspec

from gpu_autoscale.audit.report import PARTS, LedgerRow, Report
from gpu_autoscale.pages.spreadsheet import as_csv

_SHARES = ("usedCost", "sharedCost")
_COLUMNS = [name for name in LedgerRow.__struct_encode_fields__ if name not in ("costByPart", *_SHARES)]


def ledger_csv(report: Report) -> str:
    levels = {
        "total": [report.totals],
        "pool": report.pools,
        "node": report.nodes,
        "namespace": report.namespaces,
        "workload": report.workloads,
    }
    lines: list[list[object]] = [["level", *_COLUMNS, *(f"{part}Cost" for part in PARTS), "source", *_SHARES]]
    for level, rows in levels.items():
        for row in rows:
            fields, costs = msgspec.to_builtins(row), row.cost_by_part or {}
            cells = [level, *(fields[name] for name in _COLUMNS), *map(costs.get, PARTS), report.source]
            lines.append([*cells, *(fields[name] for name in _SHARES)])
    return as_csv(lines)
