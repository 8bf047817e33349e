"""The demo: two pools scale up from zero for their own kind of work, and back down, under the real planner."""

from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.machines import NodeGroupSpec, Template
from gpu_autoscale.model.pods import Needs, Owner, Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MEMORY, PODS
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.cloud import SimulatedCloud
from gpu_autoscale.simulator.cluster.hardware import MIG_CONFIG, SimulatedHardware
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.demo.timeline import TimelineEntry, TimelineScaler
from gpu_autoscale.simulator.replay.run import MONDAY

MINUTE, HOUR = 60, 3600
SLICE = "nvidia.com/mig-1g.10gb"
INTRODUCTION = (
    "Pool tuning has MachineSet gpu-a10g: nodes with 4 whole GPUs.",
    "Pool serving has MachineSet gpu-h100-mig: nodes with 1 GPU, cut into 7 MIG slices.",
    "Both start at zero, and give a node back after 10 idle minutes.",
)


class DemoSection(Frozen, frozen=True):
    title: str
    lines: list[TimelineEntry]


class DemoResult(Frozen, frozen=True, kw_only=True):
    sections: list[DemoSection]
    seconds: float
    machines_bought: int
    machines_left: int
    billed_gpu_hours: float
    always_on_gpu_hours: float  # had the same machines run throughout


def run_demo() -> DemoResult:
    cluster = SimulatedCluster(MONDAY)
    cloud, workloads = add_pools(cluster), Workloads(cluster)
    Scheduler(cluster)
    scaler, clock = TimelineScaler(cluster), cluster.clock
    sections = []

    workloads.submit(demo_pod("fine-tune", GPU, 2), clock.now, 40 * MINUTE)
    clock.run_until(clock.now + 2 * HOUR)
    sections.append(DemoSection("A job needs whole GPUs", scaler.take_lines()))

    for name in ("chat-model", "embedder"):
        workloads.submit(demo_pod(name, SLICE, 1), clock.now, HOUR)
    clock.run_until(clock.now + 2 * HOUR)
    sections.append(DemoSection("Two models need MIG slices", scaler.take_lines()))

    workloads.submit(demo_pod("too-wide", GPU, 8), clock.now)
    clock.run_until(clock.now + MINUTE)
    sections.append(DemoSection("A job that no node could hold", scaler.take_lines()))

    seconds = clock.now - MONDAY
    return DemoResult(
        sections=sections,
        seconds=seconds,
        machines_bought=len(cloud.billing),
        machines_left=len(cluster.machines),
        billed_gpu_hours=cloud.billed_gpu_hours(),
        always_on_gpu_hours=sum(record.hardware.gpus for record in cloud.billing.values()) * seconds / HOUR,
    )


def add_pools(cluster: SimulatedCluster) -> SimulatedCloud:
    cluster.static_objects = Snapshot(gpu_stack=GpuStack(mig_strategy="mixed"))
    for pool, name, instance_type, price, labels in (
        ("tuning", "gpu-a10g", "g5.12xlarge", 5.67, {}),
        ("serving", "gpu-h100-mig", "p5.4xlarge", 6.88, {MIG_CONFIG: "all-1g.10gb"}),
    ):
        template = Template(fingerprint=name, platform="AWS", instance_type=instance_type, labels=FrozenMap(labels))
        cluster.node_groups.put(NodeGroupSpec(name=name, template=template))
        cluster.pools.put(Pool(name=pool, node_groups=(name,), max_nodes=8, hourly_price=price))
    common = {DISK: 100 * GIB, PODS: 250}
    whole = SimulatedHardware(gpus=4, allocatable={CPU: 47_000, MEMORY: 176 * GIB, **common}, accelerators={GPU: 4})
    sliced = SimulatedHardware(gpus=1, allocatable={CPU: 15_500, MEMORY: 238 * GIB, **common}, accelerators={SLICE: 7})
    return SimulatedCloud(cluster, {"gpu-a10g": whole, "gpu-h100-mig": sliced})


def demo_pod(name: str, resource: str, amount: int, namespace: str = "demo") -> Pod:
    needs = Needs(requests=FrozenMap({resource: amount, CPU: 2000, MEMORY: 16 * GIB}))
    return Pod(namespace=namespace, name=name, owner=Owner("Job", name), needs=needs)
