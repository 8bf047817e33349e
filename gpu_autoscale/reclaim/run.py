"""One run of `reclaim`: read, judge each workload, and with `apply` make the writes that are due."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpu_autoscale.audit.analyse.rows import Prices
from gpu_autoscale.audit.collect.inventory import read_inventory
from gpu_autoscale.audit.collect.prometheus import Prometheus
from gpu_autoscale.audit.history.window import MINUTE, AuditWindow
from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin.workload_kinds import NOTEBOOK
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.notebooks import RECLAIM, is_exempt
from gpu_autoscale.model.text import count, format_time
from gpu_autoscale.reclaim.activity import read_activity
from gpu_autoscale.reclaim.commands import stop_command
from gpu_autoscale.reclaim.decide import LastUse, Measurements, ReclaimRules, is_idle, last_use, notice_is_current
from gpu_autoscale.reclaim.holders import GpuHolder, metadata_of, read_holders
from gpu_autoscale.reclaim.nodes import GpuNodeFacts
from gpu_autoscale.reclaim.notebooks import Notebook, decode_notebook
from gpu_autoscale.reclaim.report import IdleWorkload, KeptWorkload, ReclaimAction, ReclaimReport
from gpu_autoscale.reclaim.steps import NotebookResult, NotebookSteps
from gpu_autoscale.reclaim.writes import NotebookWriter


class _HeldGpus(NamedTuple):
    gpus: float
    hourly_cost: float | None


def reclaim(
    api: Api,
    source: Prometheus,
    namespace: str,
    rules: ReclaimRules,
    prices: Prices,
    *,
    apply: bool,
    clock: Callable[[], float],
) -> ReclaimReport:
    """An empty namespace means all of them."""
    holders = read_holders(api, namespace)
    notebooks, notes = _read_notebooks(api, namespace)
    now = int(clock())
    window = _window(notebooks.values(), rules, now)
    measured, facts = _measure(api, source, window, holders, prices)
    consenting = _consenting(api, {notebook.namespace for notebook in notebooks.values()})
    steps = NotebookSteps(NotebookWriter(api) if apply else None, rules, measured, clock)

    idle, not_idle = [], []
    held = [(holder, _held_gpus(holder, facts, measured)) for holder in holders]
    # The dearest come first, because a run stops only so many.
    for holder, gpus in sorted(held, key=lambda pair: (-(pair[1].hourly_cost or 0), -pair[1].gpus)):
        notebook = (
            notebooks.pop((holder.namespace, holder.name, holder.uid), None) if holder.kind == NOTEBOOK.name else None
        )
        if notebook and notebook.namespace in consenting:
            result = steps.take(notebook, holder)
        else:
            result = _without_steps(holder, notebook, measured)
        if result.use is None or not gpus.gpus:  # it is stopping, or its claims are for other devices
            continue
        if is_idle(result.use, rules, now):
            idle.append(_idle_workload(holder, gpus, result.use, result, now))
        elif reason := result.use.reason:
            not_idle.append(
                KeptWorkload(
                    namespace=holder.namespace,
                    kind=holder.kind,
                    name=holder.name,
                    reason=reason.code,
                    message=reason.words(now),
                    notice_withdrawn=result.withdrawn,
                )
            )
    for notebook in notebooks.values():  # these hold no GPU, and may still carry a notice
        if notebook.namespace in consenting:
            steps.take(notebook, None)
    notes += _notes(not_idle, idle)
    return ReclaimReport(
        time=format_time(now), applied=apply, idle=idle, not_idle=not_idle, errors=steps.errors, notes=notes
    )


def _read_notebooks(api: Api, namespace: str) -> tuple[dict[tuple[str, str, str], Notebook], list[str]]:
    """By namespace, name and uid, and a note if they could not be read."""
    try:
        found = map(decode_notebook, Listing(api, NOTEBOOK, namespace))
        return {(each.namespace, each.name, each.uid): each for each in found}, []
    except ApiError as error:
        if error.status != 403:
            raise
        return {}, [f"{error.cause} So no Notebook is judged."]


def _window(notebooks: Iterable[Notebook], rules: ReclaimRules, now: int) -> AuditWindow:
    """It reaches back to the oldest notice too, since any use after a notice withdraws it."""
    notices = [each.notice_given for each in notebooks if notice_is_current(each, rules, now)]
    minutes = math.ceil((now - min([now - rules.idle, *notices])) / MINUTE)
    return AuditWindow(now - minutes * MINUTE, minutes)


def _measure(
    api: Api, source: Prometheus, window: AuditWindow, holders: Iterable[GpuHolder], prices: Prices
) -> tuple[Measurements, GpuNodeFacts]:
    pods = [pod for holder in holders for pod in (*holder.pods, *holder.other_pods)]
    inventory = read_inventory(source, window, "", lambda: None)
    facts = GpuNodeFacts.read(api, inventory, prices)
    activity = read_activity(source, inventory, pods, facts.on_shared_gpus(pods)) if pods else {}
    if source.warnings:
        raise UserError(
            f"Prometheus gave a partial answer, which may hide work: {min(source.warnings)}.",
            "Nothing was changed. Try again later.",
        )
    return Measurements(since=window.start, now=window.end, activity=activity), facts


def _consenting(api: Api, namespaces: Iterable[str]) -> set[str]:
    """Each is read by name, which its own members may do too."""
    agreed = set()
    for name in namespaces:
        try:
            if metadata_of(api.get(kinds.NAMESPACE.path(name=name))).labels.get(RECLAIM) == "true":
                agreed.add(name)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    return agreed


def _without_steps(holder: GpuHolder, notebook: Notebook | None, measured: Measurements) -> NotebookResult:
    """For a workload that is only ever listed."""
    if holder.kind == NOTEBOOK.name and (notebook is None or notebook.stopping):
        return NotebookResult(None)
    use = last_use(holder, notebook, measured)
    if notebook.exempt if notebook else is_exempt(holder.annotations):
        return NotebookResult(use, ReclaimAction.EXEMPT, "its owner has exempted it")
    if notebook:
        return NotebookResult(use, ReclaimAction.NO_CONSENT, f"its namespace lacks the label {RECLAIM}=true")
    return NotebookResult(use, ReclaimAction.LISTED, "only Notebooks are stopped")


def _held_gpus(holder: GpuHolder, facts: GpuNodeFacts, measured: Measurements) -> _HeldGpus:
    gpus, costs = 0.0, []
    for pod in holder.pods:
        of_pod, price = facts.physical_gpus(pod, measured.activity[pod.key].devices), facts.price(pod)
        gpus += of_pod
        if price is not None:
            costs.append(of_pod * price)
    return _HeldGpus(gpus, sum(costs) if len(costs) == len(holder.pods) else None)


def _idle_workload(holder: GpuHolder, held: _HeldGpus, use: LastUse, result: NotebookResult, now: int) -> IdleWorkload:
    hours, hourly = (now - use.at) / 3600, held.hourly_cost
    only_listed = result.action in (ReclaimAction.LISTED, ReclaimAction.NO_CONSENT, ReclaimAction.REFUSED)
    return IdleWorkload(
        namespace=holder.namespace,
        kind=holder.kind,
        name=holder.name,
        gpus=round(held.gpus, 2),
        idle_seconds=round(now - use.at),
        idle_gpu_hours=round(held.gpus * hours, 2),
        hourly_cost=None if hourly is None else round(hourly, 2),
        cost=None if hourly is None else round(hourly * hours, 2),
        action=result.action,
        message=result.message,
        stop_after=format_time(result.stop_after) if result.stop_after else None,
        stop_command=stop_command(holder, now) if only_listed else "",
    )


def _notes(not_idle: list[KeptWorkload], idle: list[IdleWorkload]) -> list[str]:
    notes = []
    unknown = [each for each in not_idle if each.reason in ("GpuSamplesMissing", "NotebookUseUnknown", "GpuShared")]
    if unknown:
        notes.append(f"The metrics cannot tell for {count(len(unknown), 'workload')}. -o wide says why.")
    if any(each.cost is None for each in idle):
        notes.append("For costs, give --price or set hourlyPrice on the GPUPools.")
    if any(each.action is ReclaimAction.LISTED for each in idle):
        notes.append(
            "Ask before you stop a server: DCGM's samples miss a short inference, and a stopped model does not wake "
            "on a request."
        )
    return notes
