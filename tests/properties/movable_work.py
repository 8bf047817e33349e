"""Consolidation in a random history: pools that turn it on, and work of which only some has agreed to move."""

import math
import random

from msgspec.structs import replace

from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.pods import DisruptionBudget, GangRef, Owner
from gpu_autoscale.model.pools import SpareSlot
from gpu_autoscale.model.quantities import GPU
from tests import builders
from tests.builders import NOW

SHARE_OF_HISTORIES = 0.5
KINDS = ("ReplicaSet", "ReplicaSet", "StatefulSet", "Job", "Job", "RayCluster")


class MovableWork:
    def __init__(self, world, seed):
        self._world, self._cluster = world, world.cluster
        self._random = rng = random.Random(f"movable {seed}")  # of its own, so that a seed's other choices stay
        self._may_move = set()  # workloads, by name
        self._last_move = {}  # by workload: when, from which node, and that pool's consolidateAfter
        self._retries = {}  # by Job: how many evictions it survives
        self._evicted = {}  # by workload: its pods that were evicted, and whose replacements are not bound yet
        self.last_move_at = 0
        self._cluster.pods.watch(self._on_pod)
        if rng.random() > SHARE_OF_HISTORIES:
            return
        for name in self._cluster.pools:
            self._cluster.pools.change(name, consolidate_after=rng.choice([None, 60, 60, 60, 600]))
            if rng.random() < 0.25:
                self._cluster.pools.change(name, spare_slots=(SpareSlot(gpus=rng.choice([2, 4])),))
        for number in range(rng.randint(3, 8)):
            self._add_workload(f"service{number}")

    def _add_workload(self, name):
        rng, objects = self._random, self._cluster.static_objects
        kind, agrees = rng.choice(KINDS), rng.choice([True, True, True, True, None, False])
        in_gang, has_budget, has_retries = rng.random() < 0.1, rng.random() < 0.1, rng.random() < 0.7
        if kind == "Job":
            self._retries[name] = rng.choice([1, 1, 2, 99]) if has_retries else 0
            job = JobRetries(namespace="team", name=name, evictions_allowed=self._retries[name])
            objects = replace(objects, jobs=(*objects.jobs, job))
        if has_budget:
            budget = DisruptionBudget(namespace=name, name=name, selector=())
            objects = replace(objects, budgets=(*objects.budgets, budget))
        self._cluster.static_objects = objects
        if agrees and kind != "RayCluster" and not in_gang and not has_budget and (has_retries or kind != "Job"):
            self._may_move.add(name)

        replica = builders.pod(
            gpus=rng.choice([1, 1, 2]),
            namespace=name if has_budget else "team",
            owner=Owner(kind, name),
            safe_to_evict=agrees,
            gang=GangRef("Coscheduling", name, 1) if in_gang else None,
        )
        # A short, wide job beside each replica leaves its node part-filled when it ends.
        for number in range(1 if in_gang else rng.choice([1, 2, 3])):
            at = NOW + rng.uniform(0, 1800)
            self._world.workloads.submit(
                replace(replica, name=f"{name}r{number}"), at, rng.choice([rng.uniform(1800, 10_000), math.inf])
            )
            self._world.workloads.submit(builders.pod(f"{name}w{number}", gpus=3), at, rng.uniform(300, 1800))

    def objection_to(self, eviction):
        """Why this GPU pod should not be evicted now, or None. It notes the move."""
        pod, now = self._cluster.pods[eviction.name], self._cluster.clock.now
        node_group = self._cluster.machines[pod.node].node_group
        pool = self._world.pool_of(node_group)
        if pod.owner is None or pod.owner.name not in self._may_move:
            return "it has not agreed"
        if not self._world.may_resize(node_group) or pool.consolidate_after is None:
            return "its pool has not agreed"
        at, node, after = self._last_move.get(pod.owner.name, (0, "", 0))
        self._last_move[pod.owner.name] = (now, pod.node, pool.consolidate_after)
        if node != pod.node and now < at + after:
            return "its workload has just been moved"
        return None

    def fails_its_job(self, eviction):
        pod = self._cluster.pods[eviction.name]
        return not pod.deleting and self._retries.get(pod.owner.name, 1) <= 0

    def evicted_pods_fit(self, eviction):
        """Together: this one, and those that still wait for room which they could have."""
        pod = self._cluster.pods[eviction.name]
        nodes = [
            node for node in self._cluster.nodes.values() if node.name != pod.node and REMOVAL_TAINT not in node.taints
        ]
        free = [node.allocatable.get(GPU, 0) - sum(map(_gpus, self._cluster.pods_on(node.name))) for node in nodes]
        earlier = [_gpus(each) for pods in self._evicted.values() for each in pods]
        return pod.deleting or not _packs(earlier, free) or _packs([*earlier, _gpus(pod)], free)

    def _on_pod(self, before, after):
        if not (before and after and after.owner and after.owner.name in self._may_move):
            return
        name = after.owner.name
        if after.node and not before.node and self._evicted.get(name):
            self._evicted[name].pop()
        if after.deleting and not before.deleting:
            self._evicted.setdefault(name, []).append(after)
            self.last_move_at = self._cluster.clock.now
            if name in self._retries:
                self._retries[name] -= 1
                self._cluster.clock.after(5, self._update_jobs)  # the Job's status is late

    def _update_jobs(self):
        objects = self._cluster.static_objects
        jobs = tuple(replace(job, evictions_allowed=max(self._retries[job.name], 0)) for job in objects.jobs)
        self._cluster.static_objects = replace(objects, jobs=jobs)


def _gpus(pod):
    return pod.needs.requests.get(GPU, 0)


def _packs(pods, free):
    if not pods:
        return True
    choices = {room: index for index, room in enumerate(free) if room >= pods[0]}
    return any(_packs(pods[1:], [*free[:i], room - pods[0], *free[i + 1 :]]) for room, i in choices.items())
