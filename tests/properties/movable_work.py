"""Consolidation in a random history: pools that turn it on, and work of which only some has agreed to move."""

import random

from msgspec.structs import replace

from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.pods import DisruptionBudget, GangRef, Owner
from tests import builders
from tests.builders import NOW

SHARE_OF_HISTORIES = 0.4
KINDS = ("ReplicaSet", "ReplicaSet", "StatefulSet", "Job", "Job", "RayCluster")


class MovableWork:
    def __init__(self, world, seed):
        self._world, self._cluster = world, world.cluster
        self._random = rng = random.Random(f"movable {seed}")  # of its own, so that a seed's other choices stay
        self._may_move = set()  # workloads, by name
        self._last_move = {}  # by workload: when, from which node, and that pool's consolidateAfter
        if rng.random() > SHARE_OF_HISTORIES:
            return
        for name in self._cluster.pools:
            self._cluster.pools.change(name, consolidate_after=rng.choice([None, 60, 60, 600]))
        for number in range(rng.randint(3, 8)):
            self._add_workload(f"service{number}")

    def _add_workload(self, name):
        rng, objects = self._random, self._cluster.static_objects
        kind, agrees = rng.choice(KINDS), rng.choice([True, True, True, True, None, False])
        in_gang, has_budget, has_retries = rng.random() < 0.1, rng.random() < 0.1, rng.random() < 0.7
        if kind == "Job":
            job = JobRetries(namespace="team", name=name, evictions_allowed=None if has_retries else 0)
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
        for number in range(1 if in_gang else rng.choice([1, 1, 2])):
            at = NOW + rng.uniform(0, 1800)
            self._world.workloads.submit(replace(replica, name=f"{name}r{number}"), at, rng.uniform(1800, 10_000))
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
