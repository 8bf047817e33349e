"""The report as one page that needs no network and runs no script."""

import json
import shlex

from gpu_autoscale.audit import formatting
from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.render import heat_map
from gpu_autoscale.audit.report import PARTS, Report, ResourceSetting, Sizing
from gpu_autoscale.model import figures
from gpu_autoscale.model.quantities import MIB
from gpu_autoscale.pages import charts
from gpu_autoscale.pages.environment import environment, render

_PATCHABLE = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


def render_page(report: Report, ledger: Ledger) -> str:
    pages, window = environment(), ledger.inventory.window
    pages.filters |= {"amount": _amount, "patch": _patch}
    pages.globals |= {"PARTS": PARTS, "MIB": MIB, "formatting": formatting, "heat_map": heat_map}
    return render(
        pages,
        "audit.html",
        report=report,
        over_time=charts.stacked(report.timeline.gpus, "GPUs"),
        heat=heat_map.heat_map(ledger),
        gpus_measured=len(ledger.heat),
        times=charts.time_marks(window.start, window.end),
    )


def _amount(amount: int, setting: ResourceSetting) -> str:
    return f"{amount / 1000:g}" if setting.field.endswith("cpu") else figures.size(amount)


def _patch(sizing: Sizing) -> str:
    """A command where the workload can be patched in place, and otherwise the patch for its manifest."""
    patch = json.dumps(sizing.patch)
    if sizing.kind not in _PATCHABLE:
        return patch
    return shlex.join(
        ["oc", "patch", f"{sizing.kind.lower()}/{sizing.name}", f"--namespace={sizing.namespace}", "-p", patch]
    )
