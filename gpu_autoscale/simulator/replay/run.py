"""Replay a job history under one policy, and measure the bill and the waits."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from statistics import fmean

from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.machines import Machine
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.pods import Needs, Owner, Pod
from gpu_autoscale.model.quantities import CPU, GPU, MEMORY, MIB
from gpu_autoscale.planner.shapes import learn
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.cloud import SimulatedCloud
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.history.jobs import Job
from gpu_autoscale.simulator.replay.cluster_autoscaler import ClusterAutoscalerModel
from gpu_autoscale.simulator.replay.config import ReplayConfig
from gpu_autoscale.simulator.replay.demand import end_of, nodes_for_peak, start_of
from gpu_autoscale.simulator.replay.lazy_scaler import LazyScaler

# The policies, by the names that they have in the output.
OURS = "gpu-autoscale"
CLUSTER_AUTOSCALER = "stock"
FIXED = "fixed"
POLICIES = (OURS, CLUSTER_AUTOSCALER, FIXED)

MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()  # second 0 of a history without dates, for schedules
PROGRESS_STEPS = 100

Progress = Callable[[float], None]  # called with the share of one replay that has just been done


class PolicyResult(Frozen, frozen=True, kw_only=True, rename="camel"):
    billed_gpu_hours: float
    cost: float | None
    machines_bought: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    jobs_started: int
    jobs_waiting: int  # when the replay ended; their waits so far are in the mean
    peak_nodes: int
    evictions: int
    lost_gpu_hours: float  # work that evicted jobs did again, and their restarts; it is in the bill

    @property
    def bill(self) -> float:
        """In money where there are prices, and else in GPU-hours."""
        return self.billed_gpu_hours if self.cost is None else self.cost


def replay(
    jobs: Sequence[Job],
    config: ReplayConfig,
    policy: str = OURS,
    until: float | None = None,
    progress: Progress = lambda share: None,
    seed: int = 0,
) -> PolicyResult:
    """Jobs that fit no node are left out. The bill runs from the first job's submission."""
    first, end = min(job.submit for job in jobs), end_of(jobs, config, until)
    offset = 0 if start_of(jobs) else MONDAY
    jobs = sorted(job for job in jobs if job.submit < end and config.fits(job))
    cluster = SimulatedCluster(first + offset, seed)
    scheduler = Scheduler(cluster, config.packing)
    workloads = Workloads(cluster, config.overheads)
    cloud = _cloud(cluster, config)
    if policy == FIXED:
        for name, nodes in nodes_for_peak(jobs, config.node_types, end).items():
            cloud.start_with(name, nodes)
    else:
        _start_scaler(policy, cluster, cloud, scheduler, config)
    workloads.assume_image_on_every_node()
    for number, job in enumerate(jobs):
        workloads.submit(_pod(f"job-{number}", job), job.submit + offset, job.run)
    for step in range(1, PROGRESS_STEPS + 1):
        cluster.clock.run_until(offset + first + (end - first) * step / PROGRESS_STEPS)
        progress(1 / PROGRESS_STEPS)
    return _measure(cloud, workloads)


def _cloud(cluster: SimulatedCluster, config: ReplayConfig) -> SimulatedCloud:
    cloud = SimulatedCloud(cluster, {each.name: each.hardware(config.boot) for each in config.node_types})
    for each in config.node_types:
        cluster.node_groups.put(each.node_group())
    return cloud


def _start_scaler(
    policy: str, cluster: SimulatedCluster, cloud: SimulatedCloud, scheduler: Scheduler, config: ReplayConfig
) -> None:
    for pool in config.pools:
        cluster.pools.put(pool)
        cloud.start_with(pool.node_groups[0], pool.min_nodes)
    if policy == CLUSTER_AUTOSCALER:
        ClusterAutoscalerModel(cluster, cloud.hardware, scheduler.nodes)
    elif policy == OURS:
        LazyScaler(cluster, _memory_with_learned_shapes(cluster, cloud))
    else:
        raise ValueError(f"{policy!r} is not one of {POLICIES}")


def _memory_with_learned_shapes(cluster: SimulatedCluster, cloud: SimulatedCloud) -> Memory:
    """As if the scaler had seen a node of each MachineSet. The cluster autoscaler's model knows them exactly, too."""
    sets = {}
    for name, node_group in cluster.node_groups.items():
        machine = Machine(name=name, node_group=name, node=name, template=node_group.template.fingerprint)
        node = cloud.hardware[name].usable_node(cloud.hardware[name].joined_node(machine, node_group, 0))
        sets[name] = NodeGroupMemory(learned=learn(node_group, None, [(machine, node)], cluster.static_objects))
    return Memory(groups=sets)


@lru_cache(maxsize=4096)
def _needs(gpus: int, cpu_milli: int, memory_mib: int) -> Needs:
    """Jobs of one size share one object, as replicas do in the scaler's cache. That makes them quick to compare."""
    amounts = {GPU: gpus, CPU: cpu_milli, MEMORY: memory_mib * MIB}
    return Needs(requests=FrozenMap({resource: amount for resource, amount in amounts.items() if amount}))


def _pod(name: str, job: Job) -> Pod:
    needs = _needs(job.gpus, job.cpu_milli, job.memory_mib)
    # Every job agrees to be moved. A ReplicaSet stands in for a Job with unlimited retries.
    owner = Owner("ReplicaSet", name)
    return Pod(namespace="history", name=name, owner=owner, needs=needs, safe_to_evict=True)


def _measure(cloud: SimulatedCloud, workloads: Workloads) -> PolicyResult:
    waits, cost = sorted(workloads.waits()) or [0], cloud.cost()
    return PolicyResult(
        billed_gpu_hours=round(cloud.billed_gpu_hours(), 2),
        cost=None if cost is None else round(cost, 2),
        machines_bought=len(cloud.billing),
        mean_wait_seconds=round(fmean(waits), 1),
        p95_wait_seconds=round(waits[math.ceil(0.95 * len(waits)) - 1], 1),
        jobs_started=len(workloads.started),
        jobs_waiting=len(workloads.submitted) - len(workloads.started),
        peak_nodes=cloud.peak_nodes,
        evictions=workloads.evictions,
        lost_gpu_hours=round(workloads.lost_gpu_hours, 2),
    )
