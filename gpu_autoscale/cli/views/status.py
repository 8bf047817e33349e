"""How `status` looks."""

import sys
from collections.abc import Mapping, Sequence

import click

from gpu_autoscale.cli.output import Cell, Styled, item, say, show_notes, structured, table
from gpu_autoscale.cli.views.cold_start import show_cold_starts
from gpu_autoscale.cli.views.savings import show_savings
from gpu_autoscale.diagnose.spend import MonthlySpend
from gpu_autoscale.diagnose.status import HEALTHY, Gpus, MachineRow, PoolRow, Status
from gpu_autoscale.diagnose.units import Holder, Unit
from gpu_autoscale.diagnose.waiting_rows import WaitingRow
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.model.text import count, span

MOST_WAITING, MOST_HOLDERS = 20, 6
LONG_REASON = 120  # characters
_HEADINGS = {Unit.GPU: "GPUs", Unit.SLICE: "Slices", Unit.SHARE: "Shares of a GPU"}
_TONES = {Stage.USABLE: "good", Stage.IDLE: "warn", Stage.FAILED: "bad", Stage.DEGRADED: "bad"}
_SCALER = {
    "Leading": Styled("Scaler {} is leading.", "good"),
    "Advising": Styled("No scaler is leading. Advisor {} is giving advice.", "warn"),
    "None": Styled("No scaler is leading.", "warn"),
    "Unknown": Styled("It is not known whether a scaler is leading.", "dim"),
}


def show(report: Status, output: str | None, *, again: bool = False) -> None:
    """`again` is for one of a series, which a terminal shows in place and a pipe one after another."""
    if again and output == "yaml":
        say("---")
    if structured(report, output):
        return
    if again and sys.stdout.isatty():
        click.clear()
    if again:
        say(report.time, "dim")
    say(_SCALER[report.scaler].text.format(report.leader), _SCALER[report.scaler].tone)
    wide = output == "wide"
    if report.gpus:
        for unit, gpus in (report.by_unit or {Unit.GPU: report.gpus}).items():
            say(_totals(unit, gpus))
    if report.spend:
        _spend(report.spend)
    for warning in report.warnings:
        item(Styled("!", "warn"), warning)
    footnotes = _Footnotes()
    _pools(report.pools, wide, footnotes)
    _holders(report.holders, wide)
    _machines(report.machines, wide, footnotes)
    _waiting("waiting pod", report.waiting, wide, footnotes)
    _waiting("queued in kueue", report.queued, wide, footnotes)
    show_cold_starts(report.cold_starts)
    show_savings(report.consolidation, wide)
    show_notes(report.notes)
    if again:
        say()


class _Footnotes:
    """Takes long reasons out of the tables, so that each is printed once however many rows have it."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}
        self._unprinted: list[str] = []

    def give(self, text: str) -> str:
        """The mark for a text that the caller prints itself."""
        return self._marks.setdefault(text, f"[{len(self._marks) + 1}]")

    def cell(self, text: str) -> str:
        if len(text) <= LONG_REASON:
            return text
        if text not in self._marks:
            self._unprinted.append(text)
        return f"see {self.give(text)}"

    def show(self) -> None:
        """Prints those that the last table added."""
        for text in self._unprinted:
            item(Styled(self._marks[text], "warn"), text)
        self._unprinted = []


def _totals(unit: Unit, gpus: Gpus) -> str:
    queued = f", {gpus.queued} queued" if gpus.queued else ""
    supply = f"{gpus.used} used, {gpus.free} free, {gpus.on_their_way} on their way"
    return f"{_HEADINGS[unit]}: {supply}; {gpus.pending} pending{queued}."


def _spend(spend: MonthlySpend) -> None:
    hourly = f"{_of_cap(spend.hourly, spend.hourly_cap)} an hour"
    if spend.unpriced_nodes:
        hourly += f", without {count(len(spend.unpriced_nodes), 'node')} of unknown price"
    if spend.this_month is None or spend.month_end is None:
        say(f"Spend: {hourly}. No scaler has recorded this month's.")
        return
    outlook = f"At this rate the month ends at {spend.month_end:,.2f}"
    if spend.cap_reached_at:
        outlook += f", and scale-ups stop by {spend.cap_reached_at}"
    over = spend.monthly_cap is not None and spend.month_end > spend.monthly_cap
    say(
        f"Spend: {_of_cap(spend.this_month, spend.monthly_cap)} this month; {hourly}. {outlook}.",
        "warn" if over else "",
    )


def _of_cap(amount: float, cap: float | None) -> str:
    return f"{amount:,.2f}" if cap is None else f"{amount:,.2f} of {cap:,.2f}"


def _pools(pools: Sequence[PoolRow], wide: bool, footnotes: _Footnotes) -> None:
    """A pool that has several units gets a row for each."""
    if not pools:
        return
    with_units = any(unit is not Unit.GPU for pool in pools for unit in pool.by_unit)
    headings = ["pool", "mode", "nodes", "min", "max", "used", "free", "coming", "pending"]
    if with_units:
        headings.append("unit")
    if wide:
        headings.append("machinesets")
    rows = []
    for pool in pools:
        for unit, gpus in (pool.by_unit or {Unit.GPU: pool.gpus}).items():
            sizes = (pool.nodes, pool.min_nodes, pool.max_nodes)
            numbers = (*sizes, gpus.used, gpus.free, gpus.on_their_way, gpus.pending)
            row = [pool.name, pool.mode or "-", *("-" if number is None else str(number) for number in numbers)]
            if with_units:
                row.append(f"{unit}s" if pool.by_unit else "-")
            if wide:
                row.append(", ".join(pool.node_groups))
            rows.append(row)
    say()
    table(headings, rows, right=range(2, 9))
    for pool in pools:
        for problem in pool.problems:
            label = footnotes.give(problem) if len(problem) > LONG_REASON else "!"
            item(Styled(label, "warn"), f"{pool.name}: {problem}")
        for window in pool.windows:
            item("-", f"{pool.name}: {window}")


def _holders(holders: Sequence[Holder], wide: bool) -> None:
    if not holders:
        return
    by_pool: dict[str, list[str]] = {}
    for each in holders:
        by_pool.setdefault(each.pool, []).append(f"{each.namespace} ({count(each.count, each.unit)})")
    rows = [[pool or "-", listed(held, most=len(held) if wide else MOST_HOLDERS)] for pool, held in by_pool.items()]
    say()
    table(("pool", "held by"), rows)


def _machines(machines: Sequence[MachineRow], wide: bool, footnotes: _Footnotes) -> None:
    if not machines:
        return
    headings = ["node", "pool"]
    if wide:
        headings += ["machine", "machineset"]
    rows = [[*_machine_cells(each, wide), footnotes.cell(_remark(each))] for each in machines]
    say()
    table([*headings, "stage", "for", "used", "note"], rows)
    footnotes.show()


def _machine_cells(machine: MachineRow, wide: bool) -> list[Cell]:
    row: list[Cell] = [machine.node or machine.name, machine.pool or "-"]
    if wide:
        row += [machine.name, machine.node_group or "-"]
    label = f"{machine.stage}, outdated" if machine.outdated else machine.stage
    stage = Styled(label, "busy" if machine.stage in ON_ITS_WAY else _TONES.get(machine.stage, ""))
    if machine.health not in ("", HEALTHY):
        stage = Styled(f"{label}, unhealthy", "bad")
    used = _with_units({unit: f"{each.used}/{each.total}" for unit, each in machine.by_unit.items()})
    return [*row, stage, _age(machine.seconds_in_stage), used]


def _with_units(figures: Mapping[Unit, object]) -> str:
    """Whole GPUs go without their unit: `2`, `3 slices`, `1/4 + 3/28 slices`."""
    plural = {unit: "" if figure == 1 else "s" for unit, figure in figures.items()}
    return " + ".join(
        str(figure) if unit is Unit.GPU else f"{figure} {unit}{plural[unit]}" for unit, figure in figures.items()
    )


def _remark(machine: MachineRow) -> str:
    """The message, less what the row's other cells say."""
    if machine.reason == "NodeOnItsWay":
        return DOING[machine.stage] + (f", usually {span(machine.usual_seconds)}" if machine.usual_seconds else "")
    if machine.reason in ("InUse", "Deleting"):
        return ""
    return machine.message.removeprefix("it is idle, and ").removeprefix("it is ").removeprefix("will be ")


def _waiting(heading: str, waiting: Sequence[WaitingRow], wide: bool, footnotes: _Footnotes) -> None:
    if not waiting:
        return
    shown = waiting if wide else waiting[:MOST_WAITING]
    rows = [
        [
            f"{each.namespace}/{each.name}",
            _with_units(each.by_unit),
            _age(each.seconds_waiting),
            footnotes.cell(_why(each)),
        ]
        for each in shown
    ]
    say()
    table((heading, "gpus", "for", "why"), rows, right=(1,))
    footnotes.show()
    if len(shown) < len(waiting):
        say(f"... and {len(waiting) - len(shown):,} more, which -o wide shows.", "dim")


def _why(waiting: WaitingRow) -> str:
    return f"{waiting.queue}: {waiting.message}" if waiting.queue else waiting.message


def _age(seconds: int | None) -> str:
    return "-" if seconds is None else span(seconds)
