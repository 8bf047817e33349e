"""`status` from the summary. It has no money, and names no pod or namespace but the user's own."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose import units
from gpu_autoscale.diagnose.cold_start import cold_starts
from gpu_autoscale.diagnose.status import (
    MachineRow,
    Status,
    count_by_unit,
    first_unit,
    machine_rows,
    pool_row,
    waiting_work,
)
from gpu_autoscale.diagnose.tenant.waiting import WaitingAnalysis
from gpu_autoscale.diagnose.units import Unit
from gpu_autoscale.model.text import format_time
from gpu_autoscale.privacy.digests import readable
from gpu_autoscale.privacy.reasons import Withheld


def status(analysis: WaitingAnalysis) -> Status:
    summary = analysis.cluster.summary
    report = waiting_work(analysis)
    machines = [_checked(row, analysis) for row in machine_rows(analysis)]
    pending = {pool: _known_units(counts) for pool, counts in summary.pending.items()}
    totals = count_by_unit(machines, sum(pending.values(), Counter()), queued={})
    if evidence.QUEUED_WORK.resource in analysis.coverage.forbidden:
        totals = {unit: replace(gpus, queued=None) for unit, gpus in totals.items()}
    return replace(
        report,
        gpus=first_unit(totals),
        by_unit=totals,
        pools=[pool_row(pool, machines, pending.get(pool.name, {}), analysis) for pool in analysis.plan.pools],
        cold_starts=cold_starts(analysis),
        holders=units.holders(analysis),
        machines=machines,
        notes=analysis.notes_on(row.reason for row in report.waiting),
        waiting=[replace(row, message=readable(row.message)) for row in report.waiting],
    )


def _checked(row: MachineRow, analysis: WaitingAnalysis) -> MachineRow:
    """Where the summary's facts lead to another reason than an administrator gets, only that one's code is given."""
    machine = analysis.cluster.machines[row.node or row.name]
    row = replace(row, health=machine.health_code, takes_pods=machine.takes_pods)
    if (row.gpus, row.gpus_used) != (machine.gpus, machine.gpus_used):  # such as devices that are claimed
        node = analysis.cluster.nodes[row.node or row.name]
        in_use = units.on_node(node, None, machine.gpus, machine.gpus_used, analysis)
        row = replace(row, gpus=machine.gpus, gpus_used=machine.gpus_used, by_unit=in_use)
    if not machine.code or machine.code == row.reason:
        return row
    goes_at = machine.remove_at if machine.code in ("Idle", "IdleTooLong") else None
    message = Withheld(machine.code).words(analysis.now)
    return replace(row, reason=machine.code, message=message, remove_at=format_time(goes_at) if goes_at else None)


def _known_units(counts: Mapping[str, int]) -> Counter[Unit]:
    return Counter({unit: counts[unit] for unit in Unit if unit in counts})
