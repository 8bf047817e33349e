"""What the planner decided, and why."""

from collections.abc import Mapping

from gpu_autoscale.model.actions import Action
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.health import NodeHealth
from gpu_autoscale.model.machines import GroupRef, Stage
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Mode, TimeWindow
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import Rejection
from gpu_autoscale.model.reasons.warm import NextWindow, WindowInForce
from gpu_autoscale.model.shapes import Shape


class Subject(Frozen, frozen=True):
    kind: str  # Pod, Node or GPUPool
    name: str
    uid: str = ""
    namespace: str = ""


class Event(Frozen, frozen=True):
    """An Event to be."""

    subject: Subject
    reason: Reason


class Step(Frozen, frozen=True):
    """Writes to make in order, stopping at the first that fails. The notes hold once all are made."""

    actions: tuple[Action, ...]
    events: tuple[Event, ...] = ()


class Resize(Frozen, frozen=True, kw_only=True):
    """A change of replicas that is under way, or only advised."""

    pool: str
    node_group: GroupRef
    before: int
    after: int
    reason: Reason
    advised_because: Reason | None = None


class Verdict(Frozen, frozen=True, kw_only=True):
    """What happens to a GPU pod that has no node."""

    pod: Pod
    gpus: int
    reason: Reason
    is_demand: bool = True
    pool: str = ""
    node_group: str = ""
    node: str = ""  # the node or machine that it is counted on; empty where nothing can be done for it
    rejections: tuple[Rejection, ...] = ()  # where nothing can be done: why, for each node group


class MachineReport(Frozen, frozen=True, kw_only=True):
    name: str
    node: str
    stage: Stage
    since: float
    gpus: int  # in the units that pods ask for: slices on a MIG node
    gpus_used: int
    idle_since: float | None = None
    remove_at: float | None = None
    reason: Reason | None = None  # what holds it, or why it failed
    blocked_by: Reason | None = None  # what holds it, even if it has failed
    outdated: bool = False  # made before its node group's template changed


class NodeGroupReport(Frozen, frozen=True, kw_only=True):
    name: str
    replicas: int
    shape: Shape | None
    machines: tuple[MachineReport, ...]
    advised_because: Reason | None
    hourly_price: float | None
    mode: Mode | None = None


class PoolReport(Frozen, frozen=True, kw_only=True):
    name: str
    mode: Mode
    min_nodes: int  # in force now
    max_nodes: int
    node_groups: tuple[NodeGroupReport, ...]
    problems: tuple[Reason, ...]
    window: TimeWindow | None = None  # the one that raises min_nodes
    next_window: TimeWindow | None = None

    @property
    def window_reasons(self) -> list[Reason]:
        reasons: list[Reason] = []
        if self.window:
            reasons.append(WindowInForce(self.window))
        if self.next_window:
            reasons.append(NextWindow(self.next_window))
        return reasons


class StageTime(Frozen, frozen=True):
    """A machine has just finished a bring-up stage."""

    pool: str
    stage: Stage
    seconds: float


class Totals(Frozen, frozen=True, kw_only=True):
    """What the caps are compared with."""

    gpus: int
    hourly_cost: float
    monthly_cost: float
    unpriced: GroupRef | None = None  # one whose machines run with no price, so that these are too low


class Plan(Frozen, frozen=True, kw_only=True):
    steps: tuple[Step, ...]
    events: tuple[Event, ...]  # true whatever is written, and repeated by every plan while they stay true
    resizes: tuple[Resize, ...]
    verdicts: Mapping[str, Verdict]  # by namespace/name
    pools: tuple[PoolReport, ...]
    unhealthy_nodes: Mapping[str, NodeHealth]  # whether or not they are in a pool
    stage_times: tuple[StageTime, ...]
    totals: Totals
    memory: Memory
    wake_at: float | None  # the next deadline: until then, only a change in the snapshot changes the plan
