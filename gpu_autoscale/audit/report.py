"""The audit's result. The terminal, the page, JSON and CSV all render this, and its field names are the JSON's."""

from collections.abc import Mapping, Sequence

from gpu_autoscale.model.base import Frozen


class ReportStruct(Frozen, frozen=True, kw_only=True, rename="camel"):
    """None is a figure that the metrics or the prices do not give."""


class LedgerRow(ReportStruct, frozen=True, kw_only=True):
    """The parts add up to the billed hours. For a namespace or a workload, those are the hours that it held."""

    name: str
    pool: str = ""
    namespace: str = ""
    kind: str = ""
    billed_gpu_hours: float
    useful_gpu_hours: float
    held_idle_gpu_hours: float
    unallocated_gpu_hours: float
    pinned_gpu_hours: float
    empty_gpu_hours: float
    booting_gpu_hours: float
    unknown_gpu_hours: float
    useful_percent: float | None  # of the hours that are not unknown
    cost: float | None
    used_cost: float | None = None  # a namespace's cost is these two
    shared_cost: float | None = None
    cost_by_part: Mapping[str, float] | None
    cost_per_useful_gpu_hour: float | None
    mean_utilization_percent: float | None
    tensor_active_percent: float | None
    peak_gpu_memory_mib: float | None

    @property
    def parts(self) -> dict[str, float]:
        return {part: getattr(self, f"{field}_gpu_hours") for part, (field, _, _) in PARTS.items()}


PARTS = {
    "useful": ("useful", "Useful", "The GPU was computing."),
    "heldIdle": ("held_idle", "Held idle", "A pod had the GPU and left it idle."),
    "unallocated": ("unallocated", "Unallocated", "A spare GPU on a node in use."),
    "pinned": ("pinned", "Pinned", "No GPU pod, but other work on the node."),
    "empty": ("empty", "Empty", "Nothing ran on the node."),
    "booting": ("booting", "Booting", "Billed, and not yet offering GPUs."),
    "unknown": ("unknown", "Unknown", "No samples. Never counted as idle."),
}


class SuggestedChange(ReportStruct, frozen=True, kw_only=True):
    code: str
    title: str
    detail: str
    gpu_hours: float  # that it would have saved or freed in the window
    cost: float | None


class IdleHolder(ReportStruct, frozen=True, kw_only=True):
    namespace: str
    kind: str
    name: str
    pattern: str  # IdleAtStart, RegularStalls, ForgottenNotebook or LongIdle
    runs: int
    lost_gpu_hours: float
    cost: float | None
    evidence: str
    cure: str


class ReplayResult(ReportStruct, frozen=True, kw_only=True):
    jobs: int
    hours: float
    boot_seconds: float
    billed_gpu_hours: float
    saved_gpu_hours: float
    saved_cost: float | None
    mean_wait_seconds: float
    p95_wait_seconds: float


class PoolAdvice(ReportStruct, frozen=True, kw_only=True):
    pool: str
    verdict: str  # Fixed or Autoscale
    reason: str
    replay: ReplayResult | None = None
    after_stopping: ReplayResult | None = None  # the same, had the workloads that sat idle been stopped
    idle_workloads: Sequence[str] = ()  # those, as namespace/name, the most idle first

    @property
    def best_replay(self) -> ReplayResult | None:
        return self.after_stopping or self.replay


class OwnOrRent(ReportStruct, frozen=True, kw_only=True):
    owned_gpu_hour: float
    owned_useful_percent: float | None
    owned_useful_gpu_hour: float | None
    managed_gpu_hour: float
    managed_useful_percent: float
    managed_useful_gpu_hour: float
    break_even_useful_percent: float
    verdict: str  # Own, Rent or Unknown
    reason: str


class ResourceSetting(ReportStruct, frozen=True, kw_only=True):
    """CPU is in millicores and memory in bytes. A current value of 0 is not set."""

    container: str
    field: str  # requests.cpu, requests.memory or limits.memory
    current: int
    proposed: int
    difference: int


class GpuAdvice(ReportStruct, frozen=True, kw_only=True):
    action: str  # FewerGPUs, MIG or TimeSlicing
    container: str
    current: int
    proposed: int
    resource: str
    freed_gpu_hours: float
    reason: str


class Sizing(ReportStruct, frozen=True, kw_only=True):
    namespace: str
    kind: str
    name: str
    settings: list[ResourceSetting]
    gpu: GpuAdvice | None
    patch: Mapping[str, object] | None  # a strategic merge patch
    remarks: list[str]


class OomKill(ReportStruct, frozen=True, kw_only=True):
    namespace: str
    kind: str
    workload: str
    pod: str
    container: str
    time: str
    memory_limit: int
    lost_gpu_hours: float
    cost: float | None


class WaitSummary(ReportStruct, frozen=True, kw_only=True):
    name: str
    count: int
    median_seconds: float
    p95_seconds: float


class StageDuration(ReportStruct, frozen=True, kw_only=True):
    pool: str
    stage: str
    machines: int
    mean_seconds: float


class QueueTimes(ReportStruct, frozen=True, kw_only=True):
    by_pool: list[WaitSummary]
    by_namespace: list[WaitSummary]
    never_placed: int


class ColdStart(ReportStruct, frozen=True, kw_only=True):
    placement_to_running: list[WaitSummary]  # by pool
    node_boot: list[WaitSummary]  # by pool
    stages: list[StageDuration]


class Timeline(ReportStruct, frozen=True, kw_only=True):
    step_seconds: int
    gpus: Mapping[str, list[float]]  # the mean number in each part


class Report(ReportStruct, frozen=True, kw_only=True):
    source: str
    made_up: bool
    start: str
    end: str
    idle_below_percent: float
    totals: LedgerRow
    unassigned_cost: float | None  # of the pools that no pod used
    changes: list[SuggestedChange]
    notes: list[str]
    pools: list[LedgerRow]
    nodes: list[LedgerRow]
    namespaces: list[LedgerRow]
    workloads: list[LedgerRow]
    idle_holders: list[IdleHolder]
    fixed_or_autoscaled: list[PoolAdvice]
    own_or_rent: OwnOrRent | None
    right_sizing: list[Sizing]
    oom_kills: list[OomKill]
    queue: QueueTimes
    cold_start: ColdStart
    timeline: Timeline
