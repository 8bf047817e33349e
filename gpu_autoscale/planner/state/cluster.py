"""The observed state: pools, their node groups and their machines.

`observe` builds it once for each plan. Every class here is frozen and every collection is a read-only type, so mypy
rejects a phase that writes to it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.health import HealthMemory, NodeHealth
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, GroupRef, Machine, NodeGroupSpec, Stage
from gpu_autoscale.model.memory import Backoff, Contest, MachineMemory, NodeGroupMemory, Spend, TemplateMemory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import Resize, StageTime, Totals
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import NO_GROUP_LIMIT, READY_TIMEOUT, GroupLimit, Mode, Pool, TimeWindow
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.shapes import LearnedShape, Shape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.shapes import awaits_labels
from gpu_autoscale.planner.state.local_volumes import LocalVolumes
from gpu_autoscale.planner.state.unknowns import Unknowns

# The stored values of `bought_for`. LOST marks the replacement of a node that vanished, and is that node's `failure`.
FOR_POD, FOR_GANG, LOST = "Pod", "Gang", "Lost"
MAX_BIND_TIMEOUT = 60


class MachineState(Frozen, frozen=True, kw_only=True, eq=False):
    """One replica of a node group."""

    name: str
    group_name: str
    resource: Machine | None = None  # None until the Machine for a raised replica count has been created
    node: Node | None = None
    previous: MachineMemory | None = None  # what the last plan remembered of it
    pods: Sequence[Pod] = ()
    gpu_pods: Sequence[Pod] = ()  # the work on it, so without DaemonSet pods
    abandoned_pods: Sequence[Pod] = ()  # on a dead node, where they hold nothing. They are in neither of the above.
    gpus: int = 0  # that its node offers now, in the units that pods ask for
    gpus_used: int = 0
    counts: bool = True  # towards maxNodes and the caps: not if it has failed and has no instance
    stage: Stage = Stage.REQUESTED
    stage_since: float = 0
    requested_at: float = 0
    usable_at: float = 0  # when it first became usable; 0 if it never has
    just_became_usable: bool = False
    bought_for: str = ""  # cleared once it runs work
    failure: str = ""  # the stage in which it was given up
    remade: int = 0  # these seven are as in MachineMemory
    furthest_stage: str = ""
    progress_at: float = 0
    updating_since: float = 0
    stopped_since: float = 0
    tainted_since: float = 0
    returning_workload: str = ""
    failed_because: Reason | None = None  # why it will never, or no longer, count as capacity
    health: NodeHealth | None = None  # None while its node is healthy
    health_memory: HealthMemory | None = None

    @property
    def node_name(self) -> str:
        """Also the name of a Node that has been deleted, because pods can outlast it."""
        if self.node:
            return self.node.name
        return self.resource.node if self.resource else ""

    @property
    def deleting(self) -> bool:
        """Its Machine is being deleted. Stage Deleting begins a moment earlier, when replicas are lowered."""
        return self.resource is not None and self.resource.deleting

    @property
    def in_service(self) -> bool:
        return self.stage in IN_SERVICE

    @property
    def upcoming(self) -> bool:
        """It has no GPUs to offer now, and counts as the capacity that it will have."""
        return (self.stage in ON_ITS_WAY or self.stage is Stage.DEGRADED) and not self.failed_because

    @property
    def has_removal_taint(self) -> bool:
        return self.node is not None and self.node.has_removal_taint

    @property
    def pods_to_evict(self) -> list[Pod]:
        """DaemonSet and static pods go with their node, and a pod that is already terminating needs no eviction."""
        return [pod for pod in self.pods if not pod.goes_with_node and not pod.deleting]

    @property
    def gpu_pods_to_evict(self) -> list[Pod]:
        return [pod for pod in self.gpu_pods if not pod.deleting]

    @property
    def is_busy(self) -> bool:
        return self.in_service and not self.failed_because and bool(self.gpu_pods_to_evict)


class NodeGroup(Frozen, frozen=True, kw_only=True, eq=False):
    """Machines made from one template, scaled by one replica count. One that is in no pool matters only as supply."""

    spec: NodeGroupSpec
    pool: Pool | None
    previous: NodeGroupMemory  # what the last plan remembered of it
    mode: Mode
    ready_timeout: float
    hourly_price: float | None  # what one more node adds to the bill: nothing, for prepaid capacity
    live_machines: int  # the Machines that exist and count as replicas
    machines: Sequence[MachineState] = ()
    shape: Shape | None = None
    shape_problem: Reason | None = None  # why there is no shape
    learned: LearnedShape | None = None
    usual_seconds: Mapping[str, float] = EMPTY  # by bring-up stage
    backoff: Backoff | None = None  # kept after it ends, to count failures in a row
    health_backoff: Backoff | None = None  # likewise, for new nodes that turned out unhealthy
    in_backoff: bool = False  # in either
    stopped_by: str = ""  # a failed machine that keeps it from growing
    not_begun: Reason | None = None  # it is before its `from`
    ending: Reason | None = None  # its `until` is near enough for its pods to be told
    closed: bool = False  # it is so near that the group gets no more nodes, and its nodes no more pods
    contest: Contest | None = None
    template: TemplateMemory | None = None
    advice_only_reason: Reason | None = None
    known_blocker: Reason | None = None  # set only where the state comes from the leader's summary, which has no prices

    @property
    def billed_price(self) -> float | None:
        return self.pool.price_of(self.name) if self.pool else None

    @property
    def limit(self) -> GroupLimit:
        return self.pool.limit_of(self.name) if self.pool else NO_GROUP_LIMIT

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def ref(self) -> GroupRef:
        return self.spec.ref

    @property
    def pool_name(self) -> str:
        return self.pool.name if self.pool else ""

    @property
    def replicas(self) -> int:
        return self.spec.replicas

    @property
    def only_scales_to_zero(self) -> bool:
        """Its controller cannot be told which Machine to delete, and we may not write to its Machines."""
        return not self.spec.rules.can_pick_machine

    @property
    def writable(self) -> bool:
        return self.pool is not None and self.advice_only_reason is None

    @property
    def revision(self) -> str:
        """Changes with the pool's spec and with the machine template. Either is a reason to forget past failures."""
        return f"{self.pool.generation if self.pool else 0}/{self.spec.template.fingerprint}"

    @property
    def longest_bring_up(self) -> float:
        """The time allowed in all, however steady the progress."""
        return 3 * self.ready_timeout

    @property
    def bind_timeout(self) -> float:
        """How long the scheduler has to bind a pod to a node with room."""
        return min(MAX_BIND_TIMEOUT, self.ready_timeout / 2)

    @property
    def stuck_after(self) -> float:
        """A failed machine is removed in seconds, and what stands in the way of that often passes within this time."""
        return min(60, self.ready_timeout / 2)

    @property
    def scaling_down(self) -> bool:
        """Replicas have been lowered, and the group's controller has yet to delete a Machine."""
        return self.live_machines > self.replicas and not self.spec.rolling_out

    def resize(self, change: int, reason: Reason) -> Resize:
        return Resize(
            pool=self.pool_name,
            node_group=self.ref,
            before=self.replicas,
            after=self.replicas + change,
            reason=reason,
            advised_because=self.advice_only_reason,
        )

    def is_outdated(self, machine: MachineState) -> bool:
        """Made before the template's size, zone, labels or taints changed. A new boot image does not count."""
        if self.template is None or self.template.altered or machine.resource is None:
            return False
        return machine.resource.template != self.template.fingerprint

    def is_new(self, machine: MachineState) -> bool:
        """Made from the current template, and either only just usable or still awaited by the pods that it is for."""
        if machine.resource is None or machine.resource.template != self.spec.template.fingerprint:
            return False
        awaited = bool(machine.bought_for) and machine.previous is not None and machine.previous.idle_since is None
        return awaited or machine.just_became_usable

    def has_labels_to_come(self, machine: MachineState) -> bool:
        """GPUs can be allocatable a minute before the labels that describe them appear."""
        if machine.node is None or self.shape is None:
            return False
        return machine.just_became_usable and awaits_labels(machine.node, self.shape)


class PoolState(Frozen, frozen=True, kw_only=True, eq=False):
    spec: Pool
    groups: Sequence[NodeGroup]  # in the order of the spec
    problems: Sequence[Reason]
    replicas: int  # over every node group that it names, as maxNodes counts them
    min_nodes: int  # in force now
    window: TimeWindow | None = None  # the one that raises it above the spec's
    next_window: TimeWindow | None = None
    too_many_unhealthy: Reason | None = None
    left_out: Mapping[str, Reason] = EMPTY  # the node groups that it names and cannot scale, and nor can any other
    broken: Reason | None = None  # what is wrong with one of its machines that is of no use, and counts all the same

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def machines(self) -> Iterator[MachineState]:
        for group in self.groups:
            yield from group.machines


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterObjects:
    """A snapshot, indexed."""

    snapshot: Snapshot
    now: float
    nodes: Mapping[str, Node]
    pods_by_node: Mapping[str, Sequence[Pod]]  # unfinished
    finished_pods_by_node: Mapping[str, Sequence[Pod]]  # the latest ones
    unbound_pods: Sequence[Pod]
    is_accelerator: Callable[[str], bool]  # of a resource name
    gpus_of: Callable[[Pod], int]

    @cached_property
    def unknowns(self) -> Unknowns:
        return Unknowns(self.snapshot)

    @cached_property
    def local_volumes(self) -> LocalVolumes:
        return LocalVolumes(self.snapshot.storage)

    def node_of(self, machine: Machine) -> Node | None:
        """A node can run work before, or without, the controller that links it to its Machine."""
        if machine.node:
            return self.nodes.get(machine.node)
        return self._nodes_by_origin.get(machine.provider_id) or self._nodes_by_origin.get(machine.name)

    @cached_property
    def _nodes_by_origin(self) -> Mapping[str, Node]:
        return {key: node for node in self.nodes.values() for key in (node.provider_id, node.machine) if key}


class StartingNode(NamedTuple):
    """A node that another autoscaler has added, and that does not offer its GPUs yet."""

    shape: Shape
    stage: Stage
    since: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterState(ClusterObjects):
    pools: Mapping[str, PoolState]
    groups: Mapping[str, NodeGroup]
    machines_by_node: Mapping[str, MachineState]
    expected_shapes: Mapping[str, Shape]  # by node, for those that are modelled as they will be and not as they are
    starting_outside_groups: Mapping[str, StartingNode]
    unhealthy_nodes: Mapping[str, NodeHealth]
    health_memory: Mapping[str, HealthMemory]  # for every GPU node
    stage_times: tuple[StageTime, ...]
    totals: Totals
    spend: Spend
    next_deadline: float | None

    def group_of(self, machine: MachineState) -> NodeGroup:
        return self.groups[machine.group_name]

    def ready_timeout(self, group_name: str) -> float:
        """Also of a node group that is gone, and of the nodes that are in none."""
        return self.groups[group_name].ready_timeout if group_name in self.groups else READY_TIMEOUT

    def is_supply(self, node: Node) -> bool:
        """Whether a waiting pod may be counted on the node, if it fits."""
        health = self.unhealthy_nodes.get(node.name)
        return not node.taken_out_by and (health is None or health.is_supply)

    def new_fitter(self, instead: Mapping[str, Sequence[Pod]] = EMPTY) -> Fitter:
        """Scratch space in which one phase tries out placements. `instead` replaces the pods of some nodes."""
        pods_by_node = {**self.pods_by_node, **instead} if instead else self.pods_by_node
        return Fitter(self.snapshot, pods_by_node, self.is_accelerator, self.expected_shapes)
