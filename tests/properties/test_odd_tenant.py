"""One odd but valid object in one namespace, added to a random cluster, takes nothing from any other team."""

import json
import os
import random
from collections import defaultdict

import pytest

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.snapshot import decode_snapshot
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW
from tests.e2e.rig.hardware import FOUR_GPUS
from tests.properties import odd_objects
from tests.world import BY_CLAIM, World, document, pod_spec

FIRST, COUNT = int(os.environ.get("SOAK_FIRST_SEED", "0")), int(os.environ.get("SOAK_HISTORIES", "80"))
ZONES = ("us-east-1a", "us-east-1b")


def random_world(rng):
    """Pools with room for everyone, busy nodes, two teams' Pending pods, and a third team that is about to be odd."""
    world, nodes = World(None), [f"gpu-{index}" for index in range(rng.randint(0, 3))]
    for zone in ZONES:
        world.machine_set(zone, FOUR_GPUS, zone)
    world.pool(sets=ZONES, maxNodes=1000)
    for name in nodes:
        world.node(name, ZONES[0])
        world.pod(f"work-{name}", rng.randint(1, 4), name)
    for index in range(rng.randint(1, 6)):
        where = rng.choice([{}, {"nodeSelector": {ZONE: rng.choice(ZONES)}}])
        metadata = {"labels": rng.choice([{}, {"key-0": "a"}, {"jobset.sigs.k8s.io/jobset-name": "train"}])}
        world.pod(f"pod-{index}", rng.randint(1, 4), None, rng.choice(["team", "other"]), metadata=metadata, **where)
    selectors = [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]
    world.add(document("DeviceClass", "gpu.nvidia.com", spec={"selectors": selectors}))
    world.pod("claiming", 0, namespace=odd_objects.NAMESPACE, **BY_CLAIM)
    world.add(document("PodTemplate", "rank", odd_objects.NAMESPACE, template={"spec": pod_spec(1, priority=2**30)}))
    return world, nodes


def plan_of(world):
    by_kind = defaultdict(list)
    for each in world.objects:
        for kind in kinds.KINDS:
            if kind.name == each["kind"]:
                by_kind[kind].append(json.dumps(each).encode())
    snapshot = decode_snapshot(by_kind)
    assert not snapshot.unreadable
    return plan(snapshot, NOW)


def others_are_served(made):
    others = [verdict for verdict in made.verdicts.values() if verdict.pod.namespace != odd_objects.NAMESPACE]
    return {verdict.pod.key: verdict.node != "" or verdict.reason for verdict in others}


def check(seed):
    rng = random.Random(seed)
    world, nodes = random_world(rng)
    before = others_are_served(plan_of(world))
    assert before and all(served is True for served in before.values())
    world.add(rng.choice(odd_objects.KINDS)(rng, nodes))
    made = plan_of(world)
    assert others_are_served(made) == before
    machines = [machine for pool in made.pools for group in pool.node_groups for machine in group.machines]
    assert [machine.stage for machine in machines] == [Stage.USABLE] * len(nodes)
    for verdict in made.verdicts.values():
        assert verdict.reason.words(NOW)


@pytest.mark.parametrize("start", range(FIRST, FIRST + COUNT, 40))
def test_every_other_teams_pods_are_still_served(start):
    for seed in range(start, min(start + 40, FIRST + COUNT)):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"SOAK_FIRST_SEED={seed} SOAK_HISTORIES=1 repeats it")
            raise
