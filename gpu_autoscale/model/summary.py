"""What the leader tells every logged-in user about the GPUs. These fields are all that it holds.

It has no free text, no money, and no name of a pod or a namespace. A string that an administrator may have named after
a team, such as a label of their own, is a digest.
"""

from collections.abc import Mapping
from typing import Any

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.machines import GroupKind, Stage
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import NodeTerm, PodStartTimes
from gpu_autoscale.model.pools import Mode, TimeWindow
from gpu_autoscale.model.selectors import Selector


class Public(Frozen, frozen=True, rename="camel", omit_defaults=True):
    pass


class PublicReason(Public, frozen=True):
    code: str
    facts: Mapping[str, Any] | None = None  # None where only the code is public
    because: "PublicReason | None" = None


class PublicNode(Public, frozen=True, kw_only=True):
    """A node as the planner models it. Where it does not exist yet, or is still starting, that is as it will be."""

    labels: FrozenMap[str] = EMPTY
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    room: FrozenMap[int] = EMPTY  # allocatable, less what its DaemonSets take


class PublicHealth(Public, frozen=True, kw_only=True):
    problem: PublicReason
    is_supply: bool
    replace_at: float | None = None
    out_of_service: bool = False


class PublicMachine(Public, frozen=True, kw_only=True):
    name: str
    node_name: str = ""
    node: PublicNode = PublicNode()
    used: FrozenMap[int] = EMPTY  # by the pods on it
    promised: FrozenMap[int] = EMPTY  # to the pods that wait for it
    stage: Stage
    reached: Stage  # how far its bring-up has come, whatever has happened to it otherwise
    since: int = 0
    gpus: int = 0
    gpus_used: int = 0
    remove_at: int | None = None
    code: str = ""  # the reason that `status` gives an administrator
    reason: PublicReason | None = None
    outdated: bool = False
    health: PublicHealth | None = None  # None unless its node is unhealthy
    health_code: str = ""  # these two are as `status` gives them
    takes_pods: bool = True
    being_freed: bool = False  # the planner counts on GPUs that a terminating pod still holds
    few_attachments: bool = False  # it is near its limit of attached volumes
    supply: bool = True  # the planner counts pods on it
    exact: bool = True  # nothing that is left out here bears on that


class PublicShape(Public, frozen=True, kw_only=True):
    node: PublicNode
    gpus: int  # physical
    cpu: int = 0  # allocatable, before DaemonSets, which breaks ties between groups
    mig_profiles: tuple[str, ...] = ()
    slices_as_gpus: bool = False
    shared: bool = False
    one_per_container: bool = False
    device_memory: FrozenMap[int] = EMPTY
    learned: bool = False


class PublicGroup(Public, frozen=True, kw_only=True):
    name: str
    kind: GroupKind = GroupKind.MACHINE_SET
    replicas: int = 0
    spot: bool = False
    max_nodes: int | None = None  # its own
    can_pick_machine: bool = True  # if not, new nodes are spread over the groups
    template_labels: FrozenMap[str] = EMPTY
    shape: PublicShape | None = None
    shape_problem: PublicReason | None = None
    advice_only_reason: PublicReason | None = None
    blocker: PublicReason | None = None  # backoff, a cap on cost and the like; not maxNodes or the cap on GPUs
    failed_at: float = 0  # its last failure, which puts it behind other groups
    price_rank: int | None = None  # 0 is free and 1 the cheapest; None where no group has a price
    usual_seconds: Mapping[str, float] = EMPTY
    pod_start: PodStartTimes | None = None
    machines: tuple[PublicMachine, ...] = ()
    exact: bool = True  # nothing that is left out here bears on a scale-up


class PublicPool(Public, frozen=True, kw_only=True):
    name: str
    node_groups: tuple[str, ...]
    group_kind: GroupKind = GroupKind.MACHINE_SET
    groups: tuple[str, ...]  # those of its node groups that exist and are its alone
    mode: Mode
    paused: bool = False
    min_nodes: int = 0
    max_nodes: int
    replicas: int = 0
    namespaces: tuple[str, ...] | None = None  # of spec.wakeFor, as digests of their UIDs; None is all
    pod_selector: Selector = ()
    problems: tuple[PublicReason, ...] = ()
    window: TimeWindow | None = None  # that raises min_nodes
    next_window: TimeWindow | None = None


class PublicVerdict(Public, frozen=True, kw_only=True):
    """What the plan has for some waiting pods."""

    pods: tuple[str, ...] = ()  # digests of their UIDs, which only their owners know
    reason: PublicReason
    headline: str  # the code that `status` gives an administrator
    answer: str = ""  # the code that `why` gives an administrator; empty if there was no time to work it out
    needs_action: bool = False
    pool: str = ""
    node_group: str = ""
    node: str = ""


class PublicVolumes(Public, frozen=True, kw_only=True):
    """Bound volumes that can be used on the same nodes."""

    names: tuple[str, ...]  # digests
    node_affinity: tuple[NodeTerm, ...] = ()
    zones: Selector = ()


class Summary(Public, frozen=True, kw_only=True):
    pools: tuple[PublicPool, ...] = ()
    groups: tuple[PublicGroup, ...] = ()
    other_nodes: tuple[PublicMachine, ...] = ()  # the GPU nodes that are in no node group
    accelerators: tuple[str, ...] = ()  # the resources that count as GPUs, besides the known vendors'
    omitted_labels: tuple[str, ...] = ()  # keys whose values differ from node to node
    pending: Mapping[str, Mapping[str, int]] = EMPTY  # what pods wait for, by pool and then by unit
    verdicts: tuple[PublicVerdict, ...] = ()
    volumes: tuple[PublicVolumes, ...] = ()
    gpus: int = 0  # as the cap counts them
    max_gpus: int | None = None
    affordable_nodes: int | None = None  # that surely fit under the caps on cost; None if all that maxNodes allows
    min_pod_priority: int = 0
    refused_workloads: tuple[str, ...] = ()  # digests of those that some node group is barred to
    avoided_labels: tuple[str, ...] = ()  # digests of pod labels that an anti-affinity selects across namespaces
    implied_pools: bool = False  # there is no GPUPool
    exact: bool = True  # nothing that is left out here bears on every placement
