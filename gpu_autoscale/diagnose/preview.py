"""A plan as people read it."""

from collections.abc import Iterator

import msgspec

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.savings import PoolSaving, pool_savings
from gpu_autoscale.diagnose.why.nodes import state_of
from gpu_autoscale.diagnose.why.pending import headline, words
from gpu_autoscale.model.actions import AnswerProvisioningRequest, Evict, SetTaints
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.plan import Resize, Totals
from gpu_autoscale.model.reasons.consolidation import EvictedToConsolidate
from gpu_autoscale.model.reasons.pods import NeedsNewNode, ScaleUpAdvised
from gpu_autoscale.model.text import span


class PlannedResize(Frozen, frozen=True, kw_only=True, rename="camel"):
    node_group: str = msgspec.field(name="machineSet")
    before: int = msgspec.field(name="from")
    after: int = msgspec.field(name="to")
    pool: str
    reason: str
    message: str
    advice_only: bool


class PlanEntry(Frozen, frozen=True):
    object: str
    reason: str
    message: str


class Preview(Frozen, frozen=True):
    actions: list[PlannedResize]
    also: list[PlanEntry]  # writes that change no replicas
    left: list[PlanEntry]  # what it sees, and does nothing about
    totals: dict[str, float]
    notes: list[str]
    consolidation: list[PoolSaving]


def preview(analysis: Analysis) -> Preview:
    analysis.require_plan()
    plan = analysis.plan
    notes = list(analysis.notes)
    if analysis.unattended and not analysis.implied:
        notes.append("No scaler is leading, so nothing acts on this plan.")
    resizes = [_resize(resize, analysis) for resize in plan.resizes]
    also, left = list(_other_writes(analysis)), list(_left_alone(analysis))
    return Preview(resizes, also, left, _totals(plan.totals), notes, pool_savings(analysis))


def _totals(totals: Totals) -> dict[str, float]:
    return {"gpus": totals.gpus, "hourlyCost": totals.hourly_cost, "monthlyCost": round(totals.monthly_cost, 2)}


def _resize(resize: Resize, analysis: Analysis) -> PlannedResize:
    because = resize.advised_because
    return PlannedResize(
        node_group=resize.node_group.name,
        before=resize.before,
        after=resize.after,
        pool=resize.pool,
        reason=resize.reason.code,
        message=resize.reason.words(analysis.now)
        + (f" (advice only: {because.words(analysis.now)})" if because else ""),
        advice_only=because is not None,
    )


def _other_writes(analysis: Analysis) -> Iterator[PlanEntry]:
    events = [event for step in analysis.plan.steps for event in step.events]
    moved = {event.subject.uid for event in events if isinstance(event.reason, EvictedToConsolidate)}
    for action in (action for step in analysis.plan.steps for action in step.actions):
        if isinstance(action, Evict):
            purpose = "to consolidate its node" if action.uid in moved else "from an idle GPU node"
            yield PlanEntry(f"pod/{action.namespace}/{action.name}", "Evict", f"evict it {purpose}")
        elif isinstance(action, AnswerProvisioningRequest):
            provisioning_request, last = action.provisioning_request, action.conditions[-1]
            name = f"provisioningrequest/{provisioning_request.namespace}/{provisioning_request.name}"
            yield PlanEntry(name, "AnswerBooking", f"answer {last.type}={last.status}: {last.message}")
        elif isinstance(action, SetTaints):
            yield PlanEntry(f"node/{action.node}", "SetTaints", _purpose(action))


def _purpose(action: SetTaints) -> str:
    ours = {taint.key for taint in action.taints if taint.ours}
    if REMOVAL_TAINT.key in ours:
        return "taint it for removal"
    return "steer new pods to fuller nodes" if ours else "lift the scaler's taints"


def _left_alone(analysis: Analysis) -> Iterator[PlanEntry]:
    for pool in analysis.plan.pools:
        for reason in (*pool.problems, *pool.window_reasons):
            yield PlanEntry(f"pool/{pool.name}", reason.code, reason.words(analysis.now))
    for placed in analysis.machines:
        machine = placed.machine
        if machine.stage is Stage.IDLE and machine.remove_at and machine.remove_at > analysis.now:
            yield PlanEntry(
                f"node/{placed.name}", "Idle", f"it is idle, and due to go in {span(machine.remove_at - analysis.now)}"
            )
        elif machine.reason and machine.stage in (Stage.IDLE, Stage.DEGRADED):
            state = state_of(placed, analysis)
            yield PlanEntry(f"node/{placed.name}", state.reason, state.message)
    for key, verdict in analysis.plan.verdicts.items():
        if not isinstance(verdict.reason, NeedsNewNode | ScaleUpAdvised):
            yield PlanEntry(f"pod/{key}", headline(verdict, analysis).code, words(verdict, analysis))
