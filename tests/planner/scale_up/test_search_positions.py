"""Resuming a search where the last one ended changes no decision, and keeps the work linear."""

import random

import pytest

from gpu_autoscale.model.nodes import HOSTNAME, ZONE
from gpu_autoscale.model.pods import GangRef, PodTerm, Spread
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.scale_up.search_positions import SearchPositions
from tests.builders import machine_set, node, pending_pod, pool
from tests.planner.fake_cluster import FakeCluster


def own(job):
    return (Requirement("job", "In", (job,)),)


def exclusive(job, key=HOSTNAME):
    others = (Requirement("job", "Exists"), Requirement("job", "NotIn", (job,)))
    return {"affinity": (PodTerm(key, own(job)),), "anti_affinity": (PodTerm(key, others),)}


def spread(job, key=HOSTNAME):
    return {"spread": (Spread(key, 1, own(job)),)}


def job_pods(job, count, needs, gpus=1, gang=False):
    fields = {"labels": {"job": job}, "needs": needs, "gang": GangRef("JobSet", job) if gang else None}
    return [pending_pod(f"{job}-{index}", gpus=gpus, **fields) for index in range(count)]


def three_zones(max_nodes):
    sets = [machine_set(zone, zone=f"us-east-1{zone}") for zone in "abc"]
    return FakeCluster(pool(node_groups="abc", max_nodes=max_nodes), sets=sets)


def random_placements(seed):
    rng = random.Random(seed)
    cluster = three_zones(rng.randint(4, 14))
    for index in range(rng.randint(0, 5)):
        cluster.running(f"node-{index}", rng.choice("abc"))
    jobs = [f"job{index}" for index in range(6)]
    for job in jobs:
        key = rng.choice([HOSTNAME, HOSTNAME, ZONE])
        follows = {"affinity": (PodTerm(key, own(rng.choice(jobs))),)}
        apart = {"anti_affinity": (PodTerm(HOSTNAME, own(job)),)}
        needs = rng.choice([{}, exclusive(job, key), spread(job, key), follows, apart | spread(job, ZONE)])
        cluster.add(*job_pods(job, rng.randint(1, 5), needs, rng.randint(1, 3), gang=rng.random() < 0.5))
    return {key: verdict.node for key, verdict in cluster.look().verdicts.items()}


def test_placements_are_those_of_searching_from_the_start_each_time(monkeypatch):
    resumed = [random_placements(seed) for seed in range(100)]
    monkeypatch.setattr(SearchPositions, "get", lambda *_: 0)
    assert [random_placements(seed) for seed in range(100)] == resumed


@pytest.mark.parametrize(
    "pods",
    [
        lambda count: job_pods("train", count, spread("train"), gang=True),
        lambda count: [p for n in range(count) for p in job_pods(f"j{n}", 2, exclusive(f"j{n}"))],
        lambda count: [p for n in range(count) for p in job_pods(f"j{n}", 2, exclusive(f"j{n}"), gang=True)],
    ],
    ids=["a gang with hostname spread", "exclusive jobs", "exclusive gangs"],
)
def test_ten_times_the_pods_take_about_ten_times_the_checks(monkeypatch, pods):
    checks, check = [], Fitter.check
    monkeypatch.setattr(Fitter, "check", lambda *arguments: checks.append(1) or check(*arguments))

    def checks_for(count):
        cluster = three_zones(1000).add(*pods(count))
        cluster.nodes["worker"] = node("worker", gpus=0)
        checks.clear()
        assert sum(resize.after for resize in cluster.look().resizes) == count
        return len(checks)

    assert checks_for(100) <= 12 * checks_for(10)
