"""Tell a slow bring-up from a stuck one.

readyTimeout is the time allowed without progress, which is a stage that the machine had not reached before.
"""

from msgspec.structs import replace

from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.model.reasons.machines import BringUpTimedOut
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup

_ORDER: dict[str, int] = {stage: position for position, stage in enumerate(ON_ITS_WAY)}


def with_progress(machine: MachineState, reached: Stage, now: float) -> MachineState:
    """Once a machine has failed, nothing that it does counts."""
    if machine.furthest_stage not in _ORDER:
        return replace(machine, furthest_stage=reached, progress_at=_reached_at(machine, reached, now))
    if _ORDER[reached] > _ORDER[machine.furthest_stage] and not machine.failure:
        return replace(machine, furthest_stage=reached, progress_at=now)
    return machine


def timeout_of(machine: MachineState, reached: Stage, group: NodeGroup, deadlines: Deadlines) -> BringUpTimedOut | None:
    stuck_at = machine.progress_at + group.ready_timeout
    too_slow_at = machine.requested_at + group.longest_bring_up
    if not deadlines.passed(min(stuck_at, too_slow_at)):
        return None
    if stuck_at <= too_slow_at:
        return BringUpTimedOut(machine.name, reached, group.ready_timeout)
    return BringUpTimedOut(machine.name, reached, group.longest_bring_up, in_all=True)


def with_update_clock(machine: MachineState, now: float, *, blocked: bool) -> MachineState:
    """Note when an OpenShift update or a driver upgrade begins, and restart the machine's clocks when it ends.

    The same goes for a replica that is `blocked`: its Machine cannot be created until another has been deleted.
    """
    if blocked or (machine.node and machine.node.updating):
        return machine if machine.updating_since else replace(machine, updating_since=now)
    if not machine.updating_since:
        return machine
    if machine.failure:
        return replace(machine, updating_since=0)
    requested_at = machine.requested_at if machine.usable_at else now
    return replace(machine, updating_since=0, progress_at=now, requested_at=requested_at)


def _reached_at(machine: MachineState, reached: Stage, now: float) -> float:
    """For a machine whose progress has not been recorded. Where nothing tells, it gets the benefit of the doubt."""
    previous = machine.previous
    if machine.progress_at:  # an update has just ended
        return machine.progress_at
    if previous and previous.stage is Stage.FAILED:
        return machine.requested_at
    if previous:
        return previous.since if previous.stage is reached else now
    if machine.node is None:
        return machine.requested_at
    if reached is Stage.JOINED:
        return min(now, max(machine.requested_at, machine.node.created))
    return now
