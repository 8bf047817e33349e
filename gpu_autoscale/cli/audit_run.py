"""What `audit` does with its flags."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from gpu_autoscale.audit import demo, pipeline
from gpu_autoscale.audit.analyse.advice.own_or_rent import OwnershipCosts
from gpu_autoscale.audit.analyse.advice.scaling import jobs_of
from gpu_autoscale.audit.analyse.analysis import AuditOptions
from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.history.window import choose_window
from gpu_autoscale.audit.render.page import render_page
from gpu_autoscale.audit.render.spreadsheet import ledger_csv
from gpu_autoscale.audit.report import Report
from gpu_autoscale.cli import output
from gpu_autoscale.cli.input.metrics import open_prometheus, prices_of
from gpu_autoscale.cli.input.pools import pools_if_any
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cli.views.audit import show
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.simulator.history.jobs import write_history


class AuditFlags(Frozen, frozen=True, kw_only=True):
    last: str | None
    since: str | None
    until: str | None
    price: Mapping[str, float]
    idle_below: float
    pool_label: str | None
    max_wait: float | None
    html: str | None
    jobs_csv: str | None
    output: str | None
    hardware_cost: float | None
    depreciation_years: float
    power_cost: float
    staff_cost: float
    managed_price: float | None
    managed_useful: float
    prometheus: str | None
    prometheus_token_file: str | None
    prometheus_ca: str | None
    timeout: float
    demo: bool
    kubeconfig: str | None
    context: str | None


def run(flags: AuditFlags) -> None:
    for path in filter(None, (flags.html, flags.jobs_csv)):
        if not Path(path).parent.is_dir():  # checked first, because an audit can take minutes
            raise UserError(f"Cannot write {path}: there is no such folder.", "Create it, or choose another.")
    report, ledger = _audit(flags)
    if flags.output == "csv":
        click.echo(ledger_csv(report), nl=False)
    elif not output.structured(report, flags.output):
        show(report, has_page=bool(flags.html))
    for note in report.notes:
        output.note(note)
    if flags.html:
        output.write_file(flags.html, render_page(report, ledger))
    if flags.jobs_csv:
        output.write_file(flags.jobs_csv, write_history(jobs_of(ledger.runs, ledger.inventory.window)))


def _audit(flags: AuditFlags) -> tuple[Report, Ledger]:
    options = AuditOptions(
        idle_below=flags.idle_below,
        prices=prices_of(flags.price),
        pool_label=flags.pool_label or "",
        max_wait=flags.max_wait,
        ownership=_ownership(flags),
    )
    if flags.demo:
        if flags.prometheus or flags.last or flags.since or flags.until:
            raise UserError(
                "--demo has data and a window of its own.", "Leave out --prometheus, --last, --from and --to."
            )
        return demo.audit(options)
    window = choose_window(flags.last, flags.since, flags.until, time.time())
    oc, options = Oc(flags.kubeconfig, flags.context), replace(options, node_prices=_node_prices(flags))
    source = open_prometheus(flags.prometheus, flags.prometheus_token_file, flags.prometheus_ca, flags.timeout, oc)
    with _progress(pipeline.PROGRESS_STEPS_PER_DAY * len(list(window.days())) + 1) as advance:
        return pipeline.audit(source, window, options, advance)


def _node_prices(flags: AuditFlags) -> dict[str, float]:
    pools = pools_if_any(ReadOptions(flags.kubeconfig, flags.context))
    return {name: price for pool in pools for name in pool.node_groups if (price := pool.price_of(name)) is not None}


def _ownership(flags: AuditFlags) -> OwnershipCosts | None:
    if flags.hardware_cost is not None and flags.managed_price is not None:
        return OwnershipCosts(**{name: getattr(flags, name) for name in OwnershipCosts.__struct_fields__})
    if flags.hardware_cost is not None or flags.managed_price or flags.power_cost or flags.staff_cost:
        raise UserError("Own or rent needs a figure for each side.", "Give both --hardware-cost and --managed-price.")
    return None


@contextmanager
def _progress(steps: int) -> Iterator[Callable[[], None]]:
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=steps, label="Auditing", file=sys.stderr, hidden=hidden, width=0) as bar:
        yield lambda: bar.update(1)
        bar.update(1)  # the last step stands for working out the advice
