"""GPUPools and the cluster-wide settings."""

from enum import StrEnum

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.machines import GroupKind
from gpu_autoscale.model.selectors import Selector
from gpu_autoscale.model.shapes import ShapeOverride

READY_TIMEOUT, BARE_METAL_READY_TIMEOUT = 20 * 60, 60 * 60  # where a pool sets none


class Mode(StrEnum):
    ADVISE = "Advise"
    GROW_ONLY = "GrowOnly"
    SCALE = "Scale"


class Window(Frozen, frozen=True, kw_only=True):
    """A weekly stretch of local time with a higher minimum. An end at or before the start is on the next day."""

    days: tuple[int, ...]  # Monday is 0
    start: int  # minutes after midnight
    end: int
    time_zone: str
    min_nodes: int


class TimeWindow(Frozen, frozen=True, kw_only=True):
    """One stretch of time with a higher minimum: a reservation, or one occurrence of a window of the schedule."""

    start: float
    end: float
    min_nodes: int
    reservation: str = ""  # its name; empty for the schedule


class SpareSlot(Frozen, frozen=True, kw_only=True):
    """Room to keep free for `count` pods that each need `gpus` on one node."""

    gpus: int
    count: int = 1
    resource: str = ""  # empty leaves it to what the pool offers


class GroupLimit(Frozen, frozen=True, kw_only=True):
    """Capacity with a size or an end, such as a reservation or a capacity block."""

    max_nodes: int | None = None
    start: float = 0
    end: float | None = None


NO_GROUP_LIMIT = GroupLimit()


class Pool(Frozen, frozen=True, kw_only=True):
    name: str
    node_groups: tuple[str, ...]
    max_nodes: int
    group_kind: GroupKind = GroupKind.MACHINE_SET
    min_nodes: int = 0
    idle_timeout: float = 600
    ready_timeout: float | None = None  # None leaves it to the platform
    mode: Mode | None = None  # likewise
    paused: bool = False
    replicas_exempt: bool = False  # the GitOps tool has been told to leave replicas alone
    node: ShapeOverride = ShapeOverride()
    namespaces: tuple[str, ...] = ()  # with pod_selector, limits the pods that wake it
    pod_selector: Selector = ()
    steer: bool = True
    consolidate_after: float | None = None  # None never moves a GPU pod
    hourly_price: float | None = None  # of one node
    hourly_prices: FrozenMap[float] = EMPTY  # by node group
    group_limits: FrozenMap[GroupLimit] = EMPTY  # by node group
    schedule: tuple[Window, ...] = ()
    reservations: tuple[TimeWindow, ...] = ()
    spare_gpus: int = 0
    spare_slots: tuple[SpareSlot, ...] = ()
    uid: str = ""
    generation: int = 0
    invalid: str = ""  # why its spec cannot be used

    @property
    def most_nodes(self) -> int:
        """maxNodes, or fewer where every node group has a limit of its own."""
        limits = (self.limit_of(name).max_nodes for name in set(self.node_groups))
        return min(self.max_nodes, sum(self.max_nodes if each is None else each for each in limits))

    def limit_of(self, node_group: str) -> GroupLimit:
        return self.group_limits.get(node_group, NO_GROUP_LIMIT)

    def price_of(self, node_group: str) -> float | None:
        """Of one node for an hour. Every figure in money starts here."""
        return self.hourly_prices.get(node_group, self.hourly_price)


class Policy(Frozen, frozen=True, kw_only=True, rename="camel"):
    """The cluster-wide settings that a plan depends on."""

    max_gpus: int | None = None
    max_hourly_cost: float | None = None
    max_monthly_cost: float | None = None
    min_pod_priority: int = -10  # pods below it are expendable and cause no scale-up
