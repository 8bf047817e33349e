"""How the CPU time of a plan grows with its input. Ten times the input may take 15 times as long."""

import json
import sys
import time

from gpu_autoscale.model.nodes import HOSTNAME, ZONE
from gpu_autoscale.model.pods import GangRef, PodTerm, Spread
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, machine_set, node, pending_pod, pool

MAX_GROWTH = 15
MAX_SECONDS_FOR_100_POOLS = 1
TYPES = ("g5.12xlarge", "g5.48xlarge", "g6.12xlarge", "g5.2xlarge", "p4d.24xlarge", "g4dn.12xlarge", "g6e.12xlarge")


def cluster(pods, pools=1, max_nodes=100_000, types=TYPES[:1], priced=False):
    """Each pool has a MachineSet in each of three zones."""
    node_groups, gpu_pools = [], []
    for index in range(pools):
        own = [machine_set(f"{index}-{zone}", types[index % len(types)], f"us-east-1{zone}") for zone in "abc"]
        node_groups += own
        price = 5 + index / 100 if priced else None
        gpu_pools.append(pool(f"pool-{index}", [each.name for each in own], max_nodes, hourly_price=price))
    return Snapshot(pools=gpu_pools, node_groups=node_groups, nodes=[node("worker", gpus=0, cpu=0.5)], pods=pods)


def assorted_pods(count, sizes=50):
    return [pending_pod(f"pod-{i}", gpus=1 + i % sizes % 4, cpu=1 + i % sizes * 5 / sizes) for i in range(count)]


def equal_pools(count):
    return cluster(assorted_pods(200), count, max_nodes=4)


def different_pools(count):
    return cluster(assorted_pods(200), count, max_nodes=4, types=TYPES, priced=True)


def pods_of_different_sizes(count):
    return cluster(assorted_pods(count, sizes=count), pools=4, types=TYPES)


def spread_gang(count, key=HOSTNAME):
    spread = (Spread(key, 1, (Requirement("job", "In", ("train",)),)),)
    fields = {"labels": {"job": "train"}, "gang": GangRef("JobSet", "train"), "needs": {"spread": spread}}
    return cluster([pending_pod(f"pod-{index}", **fields) for index in range(count)])


def exclusive_jobs(count, pods_each=1, gpus=4, as_gangs=False):
    """JobSet's exclusive placement: a job's pods share a node, and no other job's pod joins them."""
    pods = []
    for job in map(str, range(count)):
        others = (Requirement("job", "Exists"), Requirement("job", "NotIn", (job,)))
        needs = {
            "affinity": (PodTerm(HOSTNAME, (Requirement("job", "In", (job,)),), namespace_selector=()),),
            "anti_affinity": (PodTerm(HOSTNAME, others, namespace_selector=()),),
        }
        fields = {"labels": {"job": job}, "needs": needs, "gang": GangRef("JobSet", job) if as_gangs else None}
        pods += [pending_pod(f"{job}-{index}", gpus=gpus, **fields) for index in range(pods_each)]
    return cluster(pods)


def replicas_kept_apart(count):
    apart = (PodTerm(HOSTNAME, (Requirement("app", "In", ("web",)),)),)
    spread = (Spread(ZONE, 1, (Requirement("app", "In", ("web",)),)),)
    needs = {"anti_affinity": apart, "spread": spread}
    return cluster([pending_pod(f"pod-{index}", labels={"app": "web"}, needs=needs) for index in range(count)])


CASES = {
    "equal pools": (equal_pools, 10),
    "different pools": (different_pools, 10),
    "pods of different sizes": (pods_of_different_sizes, 300),
    "a gang with hostname spread": (spread_gang, 200),
    "a gang with zone spread": (lambda count: spread_gang(count, ZONE), 200),
    "replicas kept apart": (replicas_kept_apart, 200),
    "exclusive jobs": (exclusive_jobs, 100),
    "exclusive jobs that leave GPUs free": (lambda count: exclusive_jobs(count, pods_each=2, gpus=1), 100),
    "exclusive gangs": (lambda count: exclusive_jobs(count, pods_each=2, gpus=1, as_gangs=True), 100),
}


def measure(snapshot):
    """The best of three plans, and the nodes that a plan adds."""
    seconds = []
    for _ in range(3):
        began = time.process_time()
        made = plan(snapshot, NOW)
        seconds.append(time.process_time() - began)
    return min(seconds), sum(resize.after - resize.before for resize in made.resizes)


def main():
    missed = []
    for name, (build, size) in CASES.items():
        (small, _), (large, nodes) = measure(build(size)), measure(build(10 * size))
        figures = {"size": size, "ms": round(1000 * small), "tenfoldMs": round(1000 * large), "nodesAdded": nodes}
        print(json.dumps({"case": name, **figures, "growth": round(large / small, 1)}), flush=True)
        too_slow = name.endswith("pools") and large > MAX_SECONDS_FOR_100_POOLS
        if large > MAX_GROWTH * small or too_slow or not nodes:
            missed.append(name)
    if missed:
        sys.exit(f"Over the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
