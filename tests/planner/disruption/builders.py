"""Clusters that are about to scale down."""

from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.pods import Owner
from tests.builders import machine, machine_set, node, pod, pool
from tests.planner.fake_cluster import FakeCluster

IDLE, DAY = 600, 86_400
REPLICATED = Owner("ReplicaSet", "web")


def idle_node(*pools, **snapshot):
    """The idle GPU node `a`, and a node without GPUs that evicted pods can move to."""
    cluster = FakeCluster(*pools, **snapshot).running("a")
    cluster.nodes["worker"] = node("worker", gpus=0)
    return cluster


def cpu_pod(name="web", **fields):
    return pod(name, **{"gpus": 0, "node": "a", "owner": REPLICATED, **fields})


def with_failed_machine(delete_policy, busy_nodes, **spec):
    """The Machine `failed` never got a node."""
    cluster = FakeCluster(pool(**spec), sets=[machine_set(delete_policy=delete_policy, replicas=1)])
    cluster.machines["failed"] = machine("failed", error=ProviderError("Capacity", "none left"))
    for number in range(busy_nodes):
        cluster.running(f"busy-{number}").add(pod(f"work-{number}", node=f"busy-{number}"))
    return cluster
