"""A GPUPool's status: what people read, and the memory that the next leader restores.

Status is written only when it changes, so no field may depend on the current time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from gpu_autoscale.codec.meta import LONGEST_MESSAGE, encode_condition, parse_time
from gpu_autoscale.codec.ours.migrations import migrated_memory
from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.codec.ours.status_size import bounded
from gpu_autoscale.codec.ours.stored import from_stored, to_stored
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gangs import Condition
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.memory import Backoff, Memory, NodeGroupMemory, Spend
from gpu_autoscale.model.plan import MachineReport, Plan, PoolReport, Resize
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import (
    BackingOff,
    CostCapReached,
    GpuCapReached,
    GroupAtMaximum,
    NotOffered,
    PoolAtMaximum,
    ScaledDown,
    ScaledUp,
)
from gpu_autoscale.model.text import format_time, one_line

Status = Mapping[str, Any]

_LIMITS = (GroupAtMaximum, PoolAtMaximum, GpuCapReached, CostCapReached)


class DryRun(Reason, frozen=True):
    says = "this is a dry run"


def restore_memory(records: Iterable[PoolRecord], spend: Spend) -> Memory:
    """What the last leader remembered. A pool whose memory is damaged starts afresh, which only restarts its waits."""
    sets: dict[str, NodeGroupMemory] = {}
    refusals: list[Backoff] = []
    for record in records:
        try:
            stored = from_stored(migrated_memory(record.status.get("memory", {})), Memory)
        except (msgspec.ValidationError, TypeError, AttributeError):
            continue
        sets |= {
            name: each for name, each in stored.groups.items() if name in record.pool.node_groups or name not in sets
        }
        refusals += stored.refusals
    return Memory(groups=sets, refusals=tuple(dict.fromkeys(refusals)), spend=spend)


def scaling(resize: Resize) -> Reason:
    direction = ScaledUp if resize.after > resize.before else ScaledDown
    return direction(resize.node_group, resize.before, resize.after, resize.reason)


def encode_decision(resize: Resize, now: float) -> Status:
    reason = scaling(resize)
    return {"time": format_time(now), "reason": reason.code, "message": one_line(reason.words(now))[:LONGEST_MESSAGE]}


def encode_status(
    record: PoolRecord, report: PoolReport, plan: Plan, now: float, *, dry_run: bool, decision: Status | None = None
) -> Status:
    """The status that `record` should have. `decision` replaces the last one."""
    before, now = record.status, int(now)
    machines = [machine for each in report.node_groups for machine in each.machines]
    usable = [machine for machine in machines if machine.stage in IN_SERVICE]
    advice = [each for each in plan.resizes if each.pool == report.name and (dry_run or each.advised_because)]
    status = {
        "observedGeneration": record.pool.generation,
        "mode": str(report.mode),
        "dryRun": dry_run,
        "minNodes": report.min_nodes,
        "nodes": len(machines),
        "usable": len(usable),
        "onTheirWay": sum(1 for machine in machines if machine.stage in ON_ITS_WAY),
        "stages": dict(Counter(str(machine.stage) for machine in machines)),
        "gpus": sum(machine.gpus for machine in usable),
        "gpusInUse": sum(machine.gpus_used for machine in machines),
        "pendingPods": sum(1 for each in plan.verdicts.values() if each.is_demand and each.pool == report.name),
        "conditions": _conditions(report, _limits(report, plan), before, now, dry_run),
        "advice": [_advice(resize, before, now) for resize in advice],
        "heldNodes": [
            _held(machine, machine.reason, before, now) for machine in machines if machine.reason and is_held(machine)
        ],
        "lastDecision": decision or before.get("lastDecision"),
        "memory": to_stored(_memory_of(record.pool.node_groups, plan.memory)),
    }
    return {field: value for field, value in bounded(status).items() if value not in (None, [], {})}


def not_ready_patch(before: Status, reason: Reason, now: float) -> dict[str, Any]:
    """A merge patch that changes only the conditions, because the rest of `before` may be out of date."""
    ready = encode_condition(Condition("Ready", False, reason.code, reason.words(now), now))
    others = [each for each in before.get("conditions", ()) if each["type"] != "Ready"]
    return {"status": {"conditions": [ready, *others]}}


def is_held(machine: MachineReport) -> bool:
    """Whether it runs no GPU work, and something keeps it all the same."""
    return machine.reason is not None and not machine.gpus_used and machine.stage not in (*ON_ITS_WAY, Stage.DELETING)


def _memory_of(node_groups: Sequence[str], memory: Memory) -> Memory:
    return Memory(
        groups={name: memory.groups[name] for name in node_groups if name in memory.groups},
        refusals=tuple(refusal for refusal in memory.refusals if refusal.node_group in node_groups),
    )


def _limits(report: PoolReport, plan: Plan) -> list[Reason]:
    """The caps that keep a waiting pod from this pool, one reason for each."""
    rejections = (each for verdict in plan.verdicts.values() for each in verdict.rejections if each.pool == report.name)
    reached = {each.reason.code: each.reason for each in rejections if isinstance(each.reason, _LIMITS)}
    return list(reached.values())


def _conditions(
    report: PoolReport, limits: Sequence[Reason], before: Status, now: float, dry_run: bool
) -> list[Status]:
    def condition(name: str, reasons: Sequence[Reason], otherwise: str, holds: bool) -> Status:
        earlier = _find_entry(before, "conditions", type=name, status=str(holds))
        since, message = _since_and_message(reasons, earlier, "lastTransitionTime", now)
        return encode_condition(Condition(name, holds, reasons[0].code if reasons else otherwise, message, since))

    backoffs = [problem for problem in report.problems if isinstance(problem, BackingOff | NotOffered)]
    advised = [each.advised_because for each in report.node_groups if each.advised_because]
    warnings = [problem for problem in report.problems if problem.warning and problem not in backoffs]
    if dry_run:
        advised.insert(0, DryRun())
    return [
        condition("Ready", warnings, "AsExpected", not warnings),
        condition("AdviceOnly", advised, "Scaling", bool(advised)),
        condition("BackingOff", backoffs, "NoFailures", bool(backoffs)),
        condition("Limited", limits, "WithinLimits", bool(limits)),
    ]


def _advice(resize: Resize, before: Status, now: float) -> Status:
    group = resize.node_group.name
    earlier = _find_entry(before, "advice", machineSet=group)
    since, message = _since_and_message([scaling(resize)], earlier, "since", now)
    return {"machineSet": group, "replicas": resize.after, "message": message, "since": format_time(since)}


def _held(machine: MachineReport, reason: Reason, before: Status, now: float) -> Status:
    name = machine.node or machine.name
    since, message = _since_and_message([reason], _find_entry(before, "heldNodes", node=name), "since", now)
    held = {"node": name, "reason": reason.code, "message": message, "since": format_time(since)}
    return held if machine.idle_since is None else held | {"idleSince": format_time(machine.idle_since)}


def _find_entry(status: Status, field: str, /, **keys: str) -> Status:
    entries = status.get(field)
    if not isinstance(entries, list):
        return {}
    return next((each for each in entries if isinstance(each, dict) and keys.items() <= each.items()), {})


def _since_and_message(reasons: Sequence[Reason], earlier: Status, time_field: str, now: float) -> tuple[float, str]:
    """When these reasons were first given, and their words as of then."""

    def words(at: float) -> str:
        return one_line("; ".join(dict.fromkeys(reason.words(at) for reason in reasons)))[:LONGEST_MESSAGE]

    try:
        then = parse_time(str(earlier.get(time_field, "")))
    except UserError:
        then = 0
    if then and words(then) == earlier.get("message"):
        return then, words(then)
    return now, words(now)
