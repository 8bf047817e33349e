"""What a history is replayed on: the pools, the nodes that they can add, and the scheduler."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.machines import NodeGroupSpec, Template
from gpu_autoscale.model.pools import READY_TIMEOUT, Pool
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MEMORY, MIB, PODS
from gpu_autoscale.planner.shapes.surroundings import daemons_on
from gpu_autoscale.simulator.cluster.hardware import SimulatedHardware
from gpu_autoscale.simulator.cluster.workloads import Overheads
from gpu_autoscale.simulator.history.jobs import Job

STATIC_PODS = daemons_on({}, (), ())


class NodeType(Frozen, frozen=True, kw_only=True, rename="camel"):
    """The nodes of one MachineSet. Amounts are what jobs can have; CPU and memory are plenty unless given."""

    name: str
    gpus: int
    cpu_milli: int = 1_000_000
    memory_mib: int = 16 * MIB
    hourly_price: float | None = None

    def fits(self, job: Job) -> bool:
        return 0 < job.gpus <= self.gpus and job.cpu_milli <= self.cpu_milli and job.memory_mib <= self.memory_mib

    def hardware(self, boot: float) -> SimulatedHardware:
        allocatable = Counter({CPU: self.cpu_milli, MEMORY: self.memory_mib * MIB, DISK: 100 * GIB, PODS: 250})
        for pod in STATIC_PODS:
            allocatable.update({**pod.needs.requests, PODS: 1})
        return SimulatedHardware(
            gpus=self.gpus,
            allocatable=dict(allocatable),
            daemons=STATIC_PODS,
            accelerators={GPU: self.gpus},
            labels={f"{GPU}.count": str(self.gpus)},
            boot=boot,
            hourly_price=self.hourly_price,
        )

    def node_group(self) -> NodeGroupSpec:
        capacity = FrozenMap({CPU: self.cpu_milli, MEMORY: self.memory_mib * MIB})
        # Of the virtual platforms, this one brings no catalog, labels or DaemonSets of its own.
        template = Template(fingerprint=self.name, platform="KubeVirt", capacity=capacity, gpus=self.gpus)
        return NodeGroupSpec(name=self.name, uid=self.name, template=template)


class ReplayConfig(Frozen, frozen=True, kw_only=True):
    node_types: tuple[NodeType, ...]  # one for each MachineSet that the pools name
    pools: tuple[Pool, ...]
    boot: float = 600  # seconds from a scale-up to usable GPUs
    overheads: Overheads = Overheads()
    packing: bool = False  # the scheduler packs GPUs where the default one spreads

    @classmethod
    def of(
        cls,
        node_types: Sequence[NodeType],
        boot: float = 600,
        idle_timeout: float = 600,
        min_nodes: int = 0,
        max_nodes: int = 1000,
        packing: bool = False,
    ) -> Self:
        """One pool that can buy any of these nodes."""
        pool = Pool(
            name="gpu",
            node_groups=tuple(each.name for each in node_types),
            min_nodes=min_nodes,
            max_nodes=max_nodes,
            idle_timeout=idle_timeout,
            ready_timeout=2 * boot if 2 * boot > READY_TIMEOUT else None,
            hourly_prices=FrozenMap({t.name: t.hourly_price for t in node_types if t.hourly_price is not None}),
        )
        return cls(node_types=tuple(node_types), pools=(pool,), boot=boot, packing=packing)

    def fits(self, job: Job) -> bool:
        return any(each.fits(job) for each in self.node_types)
