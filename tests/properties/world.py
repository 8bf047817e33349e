"""A random cluster and workload, made from one seed."""

import math
import random
from collections import Counter

from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.gangs import ATOMIC_SCALE_UP, PodSet, ProvisioningRequest
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.machines import Autoscaler
from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.pods import GangRef, Owner
from gpu_autoscale.model.pools import Mode, Policy
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MEMORY, PODS
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.cloud import SimulatedCloud
from gpu_autoscale.simulator.cluster.hardware import MIG_CONFIG, Fault, SimulatedHardware
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.replay.config import STATIC_PODS
from tests import builders
from tests.builders import NOW
from tests.properties.movable_work import MovableWork
from tests.properties.passing_obstacles import PassingObstacles, PausableScheduler
from tests.properties.unhealthy_nodes import UnhealthyNodes

KINDS = ("MachineSet", "MachineDeployment", "MachineSet", "NodePool")  # of a history's node groups, by seed
HOUR = 3600
FAULT_PERIOD = 2 * HOUR  # how long new work and new faults keep coming
SLICE = "nvidia.com/mig-1g.10gb"
ZONES = ("us-east-1a", "us-east-1b")
# Physical GPUs, allocatable CPUs and GiB, and accelerators.
INSTANCES = {
    "g4dn.2xlarge": (1, 7.5, 28, {GPU: 1}),
    "g5.12xlarge": (4, 47, 176, {GPU: 4}),
    "p4d.24xlarge": (8, 94, 1090, {GPU: 8}),
    "p5.4xlarge": (1, 15.5, 238, {SLICE: 7}),
}


class World:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.kind = KINDS[seed % len(KINDS)]
        self.cluster = SimulatedCluster(NOW, seed)
        self.clock, self.hardware = self.cluster.clock, {}
        policy = Policy(max_gpus=rng.choice([None, None, None, 16, 30]))
        self.cluster.static_objects = Snapshot(gpu_stack=GpuStack(mig_strategy="mixed"), policy=policy)
        self.scheduler = PausableScheduler(self.cluster, packing=False, binding_seconds=rng.choice([0, 0.5, 2]))
        self.workloads = Workloads(self.cluster)
        self.cluster.nodes.put(builders.node("worker", gpus=0))
        sets = [each for number in range(rng.randint(1, 2)) for each in self._add_pool(f"pool{number}")]
        if rng.random() < 0.3:
            sets.append(self._machine_set("stranger"))  # no pool names it
        self.cloud = SimulatedCloud(self.cluster, self.hardware)
        self.cloud.controller_lag, self.cloud.teardown = rng.choice([0, 0.3, 2]), rng.choice([10, 10, 400])
        for node_group in sets:
            self.cluster.node_groups.put(node_group)
            self.cloud.start_with(node_group.name, rng.choice([0, 0, 1]))
        faults = [fault for fault in Fault if fault is not Fault.PARTITIONING_FAILS]
        # The MachineSets in which every new machine fails, even after the fault period.
        self.always_failing = {each.name: rng.choice(faults) for each in sets if rng.random() < 0.08}
        for number in range(rng.randint(1, 14)):
            self._add_work(
                f"job{number}", NOW + rng.choice([0, rng.uniform(0, FAULT_PERIOD), rng.uniform(0, FAULT_PERIOD)])
            )
        self.stopped = set()  # the machines whose instances are stopped
        self.faulty_machines = set()  # those whose bring-up goes wrong
        self.movable_work = MovableWork(self, seed)
        self.obstacles = PassingObstacles(self, seed, FAULT_PERIOD)
        self.unhealthy = UnhealthyNodes(self, seed, FAULT_PERIOD)

    def pool_of(self, node_group):
        return next((pool for pool in self.cluster.pools.values() if node_group in pool.node_groups), None)

    def may_resize(self, node_group):
        pool = self.pool_of(node_group)
        return pool and pool.mode is not Mode.ADVISE and not self.cluster.node_groups[node_group].autoscaler

    def per_node(self, pod, node_group):
        """How many pods like this a node of the MachineSet really holds."""
        hardware, zone = self.hardware[node_group], self.cluster.node_groups[node_group].template.zone
        if pod.needs.node_selector.get(ZONE, zone) != zone:
            return 0
        offered = {**hardware.allocatable, **hardware.accelerators}
        return min(offered.get(resource, 0) // amount for resource, amount in pod.needs.requests.items())

    def _add_pool(self, name):
        rng = self.random
        sets = [self._machine_set(f"{name}{letter}") for letter in "abc"[: rng.choice([1, 1, 2, 3])]]
        pool = builders.pool(
            name,
            [each.name for each in sets],
            max_nodes=rng.choice([3, 4, 8]),
            min_nodes=rng.choice([0, 0, 0, 1, 2]),
            idle_timeout=rng.choice([20, 120, 600]),
            mode=_weighted_choice(rng, {None: 8, Mode.GROW_ONLY: 1, Mode.ADVISE: 1}),
            hourly_prices=FrozenMap({each.name: rng.randint(1, 40) for each in sets if rng.random() < 0.4}),
            spare_gpus=_weighted_choice(rng, {0: 9, 2: 1}),
        )
        self.cluster.pools.put(pool)
        return sets

    def _machine_set(self, name):
        rng = self.random
        instance_type = rng.choice([*INSTANCES, "g5.12xlarge", "g5.12xlarge"])
        gpus, cpus, memory, accelerators = INSTANCES[instance_type]
        allocatable = {CPU: int(cpus * 1000), MEMORY: memory * GIB, DISK: 100 * GIB, PODS: 250}
        boot = rng.uniform(120, 900)
        self.hardware[name] = SimulatedHardware(
            gpus=gpus, allocatable=allocatable, accelerators=accelerators, daemons=STATIC_PODS, boot=boot
        )
        return builders.machine_set(
            name,
            instance_type,
            rng.choice(ZONES),
            labels={MIG_CONFIG: "all-1g.10gb"} if SLICE in accelerators else {},
            kind=self.kind,
            delete_policy=rng.choice(["Random", "Random", "Newest", "Oldest"]),
            autoscaler=Autoscaler(name, 0, 4) if rng.random() < 0.05 else None,
        )

    def _add_work(self, name, at):
        rng = self.random
        resource = _weighted_choice(rng, {GPU: 5, SLICE: 1})
        selector = {"node_selector": FrozenMap({ZONE: rng.choice(ZONES)})} if rng.random() < 0.15 else {}
        pod = builders.pod(
            name,
            gpus=rng.choice([1, 1, 1, 2, 2, 4, 8, 16] if resource == GPU else [1, 2]),
            cpu=rng.choice([1, 2, 6, 20]),
            memory_gib=rng.choice([2, 20]),
            resource=resource,
            needs=selector,
            owner=Owner("Job", name),
            priority=rng.choice([0, 0, 0, 100]),
        )
        run_seconds = math.exp(rng.uniform(math.log(5), math.log(HOUR)))
        if rng.random() < 0.08:
            self._add_provisioning_request(pod, rng.randint(1, 3), at, run_seconds)
        elif rng.random() < 0.2:
            gang = GangRef("Coscheduling", name, rng.randint(2, 5))
            for number in range(gang.size):
                member = replace(pod, name=f"{name}-{number}", gang=gang)
                self.workloads.submit(member, at + rng.uniform(0, 3), run_seconds)
        else:
            self.workloads.submit(pod, at, run_seconds)

    def _add_provisioning_request(self, pod, count, at, run_seconds):
        """As Kueue does: a ProvisioningRequest first, and its pods once that is provisioned."""

        def admit(before, after):
            if after and after.name == pod.name and _is_provisioned(after) and not _is_provisioned(before):
                for number in range(count):
                    consumer = replace(pod, name=f"{pod.name}-{number}", provisioning_request=pod.name)
                    self.workloads.submit(consumer, self.clock.now + self.random.uniform(1, 20), run_seconds)

        provisioning_request = ProvisioningRequest(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.name,
            created=at,
            provisioning_class=ATOMIC_SCALE_UP,
            pod_sets=(PodSet(pod.name, count),),
        )
        self.cluster.static_objects = replace(
            self.cluster.static_objects, pod_templates=(*self.cluster.static_objects.pod_templates, pod)
        )
        self.cluster.provisioning_requests.watch(admit)
        self.clock.at(at, lambda: self.cluster.provisioning_requests.put(provisioning_request))

    def demand(self, unbound_pods=None):
        """Each waiting GPU pod, or ProvisioningRequest's template, with how many like it must start together."""
        unbound = list(filter(is_gpu_pod, self.cluster.unbound_pods() if unbound_pods is None else unbound_pods))
        gangs = {}
        for pod in unbound:
            gangs.setdefault(pod.gang or pod.name, []).append(pod)
        waiting = [(members[-1], len(members)) for members in gangs.values()]
        for template in self.cluster.static_objects.pod_templates:
            provisioning_request = self.cluster.provisioning_requests.get(template.name)
            if (
                provisioning_request
                and provisioning_request.true_since("Failed") is None
                and provisioning_request.true_since("BookingExpired") is None
            ):
                waiting.append((template, provisioning_request.pod_sets[0].count))
        return waiting


def _weighted_choice(rng, weights):
    return rng.choice(list(Counter(weights).elements()))


def _is_provisioned(provisioning_request):
    return provisioning_request is not None and provisioning_request.true_since("Provisioned") is not None


def is_gpu_pod(pod):
    return GPU in pod.needs.requests or SLICE in pod.needs.requests


def is_movable(pod):
    return not is_gpu_pod(pod) and pod.owner is not None and pod.owner.kind == "ReplicaSet"
