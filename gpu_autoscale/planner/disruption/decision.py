"""What a method proposes for a machine, and what is decided."""

from collections.abc import Mapping

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.planner.state.cluster import MachineState

REMOVAL_WAIT = 3  # seconds for late bindings to land, and for the group's controller to see the delete marks


class Proposal(Frozen, frozen=True, kw_only=True):
    machines: Mapping[MachineState, Reason]  # each with why it should go. They go together or not at all.
    at: float | None = None  # None is now
    replaced: bool = False  # the pool gets another if it needs one, so its minimum and its spares do not keep this
    one_at_a_time: bool = False


class Decision(Frozen, frozen=True, kw_only=True):
    """It goes now, it is being emptied, it goes at a time, or it stays because. A machine at work has none."""

    due_because: Reason | None = None
    draining_because: Reason | None = None  # it is tainted, and gets no delete mark until its pods have left
    evict: tuple[Pod, ...] = ()  # now, of a machine that is draining
    remove_at: float | None = None
    blocked_by: Reason | None = None
    idle_since: float | None = None
    eviction_failed: bool = False  # in this plan


Decisions = Mapping[MachineState, Decision]
IN_USE = Decision()
