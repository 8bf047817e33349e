"""A GPUPool's spec. The CRD and the reference are generated from these types: run `make reference` after a change."""

from typing import Annotated, Any

import msgspec

from gpu_autoscale.codec.meta import LabelSelector, Quantities, Wire
from gpu_autoscale.model.pools import Mode

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
NAMESPACED_NAME = "^[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*$"
TIME_OF_DAY = "([01]?[0-9]|2[0-3]):[0-5][0-9]"


def about(description: str = "", *rules: tuple[str, ...], **schema: Any) -> msgspec.Meta:
    """What only the API server checks: CEL rules, each with its message and any field path, and further keywords."""
    if rules:
        schema["x-kubernetes-validations"] = [
            dict(zip(("rule", "message", "fieldPath"), r, strict=False)) for r in rules
        ]
    return msgspec.Meta(description=description or None, extra_json_schema=schema)


_IS_DURATION = (
    "self.matches('^(0|([0-9]{1,9}([.][0-9]{1,9})?(ms|[wdhms])){1,6})$')",
    "must be a duration such as 90s, 10m or 1h30m",
)
_NO_NAME_TWICE = ("self.all(name, self.exists_one(other, other == name))", "a name is given twice")
_Count = Annotated[int, msgspec.Meta(ge=0, le=100_000)]
_Devices = Annotated[int, msgspec.Meta(ge=1, le=1024)]
_Price = Annotated[float, msgspec.Meta(ge=0)]
_Duration = Annotated[str, about(maxLength=32)]
_Time = Annotated[str, about(format="date-time")]
_NameList = msgspec.Meta(min_length=1, max_length=100)
_Names = Annotated[list[Annotated[str, about(minLength=1, maxLength=253)]], _NameList]
_FullNames = Annotated[list[Annotated[str, about(maxLength=317, pattern=NAMESPACED_NAME)]], _NameList]


class DeclaredDevices(Wire):
    driver: Annotated[str, about("The DRA driver, such as gpu.nvidia.com.", minLength=1)]
    count: Annotated[_Devices, about("How many such devices one node has.", default=1)] = 1
    attributes: Annotated[dict[str, str | int | bool], about("Attributes that selectors may test.")] = {}
    capacity: Annotated[Quantities, about("Capacities that selectors may test, such as {memory: 80Gi}.")] = {}


class DeclaredNode(Wire):
    allocatable: Annotated[Quantities, about("Such as {cpu: 47500m, nvidia.com/gpu: 4}.", maxProperties=100)] = {}
    labels: Annotated[dict[str, str], about("Labels that the node will have, such as nvidia.com/gpu.product.")] = {}
    gpus: Annotated[_Devices | None, about("Physical GPUs in one node, as counted by the GPU cap.")] = None
    devices: Annotated[list[DeclaredDevices], about("What it will publish in ResourceSlices.", maxItems=64)] = []


class WakeFor(Wire):
    namespaces: Annotated[
        list[Annotated[str, about(minLength=1, maxLength=63)]],
        about("Only pods in these namespaces. All of them when empty.", maxItems=1000),
    ] = []
    pod_selector: Annotated[LabelSelector | None, about("Only pods with these labels.")] = None


class ScheduleWindow(Wire):
    start: Annotated[str, about('Local time at which it opens, such as "08:00".', pattern=f"^{TIME_OF_DAY}$")]
    end: Annotated[str, about("When it closes: the next day, if not after start.", pattern=f"^({TIME_OF_DAY}|24:00)$")]
    min_nodes: Annotated[_Count, about("The fewest nodes to have while the window is open.")]
    days: Annotated[
        list[Annotated[str, about(enum=list(DAYS))]], about("The days on which it opens. All when empty.", maxItems=7)
    ] = []
    time_zone: Annotated[str, about("Such as Europe/Berlin.", minLength=1, maxLength=64, default="UTC")] = "UTC"


class Reservation(Wire):
    name: Annotated[
        str, about("What status and Events call it.", maxLength=63, pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    ]
    start: Annotated[_Time, about("When the nodes must be usable, such as 2027-03-02T08:00:00Z.")]
    end: Annotated[_Time, about("When they may go. A reservation that has ended has no effect.")]
    min_nodes: Annotated[_Count, about("The fewest nodes to have in that time. maxNodes still applies.")]


_Reservation = Annotated[
    Reservation,
    about(
        "",
        ("self.start < self.end", "end must be after start"),
        ("self.start.getFullYear() >= 2000 && self.end.getFullYear() < 2900", "check the year"),
    ),
]


class DeclaredLimit(Wire):
    max_nodes: Annotated[_Count | None, about("The most nodes in this group, such as a reservation's size.")] = None
    start: Annotated[_Time | None, about("No node is added before this time.")] = msgspec.field(
        default=None, name="from"
    )
    until: Annotated[
        _Time | None,
        about("When its capacity ends. In time before that, it stops growing, takes no new pods, and warns its own."),
    ] = None


_DeclaredLimit = Annotated[
    DeclaredLimit,
    about("", ("!has(self.from) || !has(self.until) || self.from < self.until", "until must be after from")),
]


class Slot(Wire):
    gpus: Annotated[_Devices, about("The GPUs, or slices, that one slot has on one node.")]
    count: Annotated[int, msgspec.Meta(ge=0, le=1000), about("How many such slots to keep.", default=1)] = 1
    resource: Annotated[
        str,
        about(
            "Such as nvidia.com/mig-3g.20gb. When unset it is nvidia.com/gpu, or else the pool's first accelerator.",
            maxLength=317,
            pattern="^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*$",
        ),
    ] = ""


class PoolSpec(Wire):
    """The pool's node groups, limits and timeouts. It needs one of machineSets, machineDeployments and nodePools."""

    max_nodes: Annotated[
        _Count, about("The most nodes, those on their way included. Lowering it removes no busy node.")
    ]
    machine_sets: Annotated[
        _Names | None, about("MachineSets in openshift-machine-api. Their order breaks ties.", _NO_NAME_TWICE)
    ] = None
    machine_deployments: Annotated[
        _FullNames | None,
        about("Cluster API MachineDeployments, or MachineSets with no owner, as namespace/name.", _NO_NAME_TWICE),
    ] = None
    node_pools: Annotated[
        _FullNames | None,
        about("HyperShift NodePools, as namespace/name. Each scales down only to zero.", _NO_NAME_TWICE),
    ] = None
    min_nodes: Annotated[_Count, about("The fewest nodes to keep, over all of the pool's node groups.", default=0)] = 0
    idle_timeout: Annotated[
        _Duration, about("How long a node may run no GPU pod before it is removed.", _IS_DURATION, default="10m")
    ] = "10m"
    ready_timeout: Annotated[
        _Duration | None,
        about(
            "How long a new machine may go without reaching a further stage, and a node may be without its GPUs. The "
            "whole bring-up may take three times as long. When unset it is 20m, and 1h on bare metal.",
            _IS_DURATION,
            ("self.matches('[1-9]')", "must be longer than zero"),
        ),
    ] = None
    mode: Annotated[
        Mode | None,
        about(
            "Advise only says what it would do. GrowOnly scales up and never down. Scale does both. When unset it is "
            "Scale on a platform that is known to be virtual, and GrowOnly elsewhere and for prepaid capacity."
        ),
    ] = None
    paused: Annotated[bool, about("While true, the pool scales neither up nor down.")] = False
    replicas_exempt: Annotated[
        bool, about("Declares that Argo CD or Flux leaves spec.replicas alone. Until then, we only advise on theirs.")
    ] = False
    steer: Annotated[bool, about("Whether taints send new pods to the nodes that will stay. True when unset.")] = True
    consolidate_after: Annotated[
        _Duration | None,
        about(
            "Empty a node whose GPU pods have all fitted on nodes that stay for this long, by evicting them. Each must "
            'say cluster-autoscaler.kubernetes.io/safe-to-evict: "true". When unset, no GPU pod is ever moved.',
            _IS_DURATION,
            ("self.matches('[1-9]')", "must be more than zero; to turn consolidation off, remove the field"),
        ),
    ] = None
    spare_gpus: Annotated[_Count, about("GPUs, or slices, to keep free.")] = msgspec.field(default=0, name="spareGPUs")
    spare_slots: Annotated[
        list[Slot], about("Room to keep free on single nodes, on top of spareGPUs.", maxItems=16)
    ] = []
    hourly_price: Annotated[_Price | None, about("Of one node. The cheapest are added first, and removed last.")] = None
    hourly_prices: Annotated[
        dict[str, _Price], about("By node group, in place of hourlyPrice.", maxProperties=100)
    ] = {}
    groups: Annotated[
        dict[str, _DeclaredLimit], about("By node group: limits on its size and its time.", maxProperties=100)
    ] = {}
    wake_for: Annotated[
        WakeFor | None, about("Limits the pods that may trigger a scale-up. Only taints keep others off its nodes.")
    ] = None
    schedule: Annotated[
        list[ScheduleWindow], about("Weekly windows with a higher minNodes. Nodes are added in time.", maxItems=100)
    ] = []
    reservations: Annotated[
        list[_Reservation], about("Single such windows, as `reserve` writes them. The highest counts.", maxItems=100)
    ] = []
    node: Annotated[
        DeclaredNode | None, about("What a usable node offers. It outranks what is worked out, and what is learned.")
    ] = None


SPEC_RULES = about(
    "",
    (
        "[has(self.machineSets), has(self.machineDeployments), has(self.nodePools)].exists_one(set, set)",
        "give exactly one of machineSets, machineDeployments and nodePools",
    ),
    ("!has(self.minNodes) || self.minNodes <= self.maxNodes", "minNodes must not be above maxNodes", ".minNodes"),
    (
        "!has(self.schedule) || self.schedule.all(window, window.minNodes <= self.maxNodes)",
        "a window's minNodes must not be above maxNodes",
        ".schedule",
    ),
    *(
        (
            f"!has(self.{field}) || self.{field}.all(name, has(self.machineSets) && name in self.machineSets || "
            "has(self.machineDeployments) && name in self.machineDeployments || "
            "has(self.nodePools) && name in self.nodePools)",
            "every key must be one of machineSets, machineDeployments or nodePools",
            f".{field}",
        )
        for field in ("hourlyPrices", "groups")
    ),
)
