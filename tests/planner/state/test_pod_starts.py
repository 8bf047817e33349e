"""The image pull and start-up of a new node's first pod are remembered."""

from gpu_autoscale.codec.ours.stored import from_stored, to_stored
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pods import PodStartTimes
from tests.builders import pending_pod, pod
from tests.planner.fake_cluster import FakeCluster


def cold_start(cluster, pull, after=60):
    """A node is added for a pod, which runs there, and ends."""
    cluster.add(pending_pod()).settle()
    [name] = cluster.machines
    cluster.join(name, created=cluster.now)
    cluster.add(pod(node=name, started=cluster.now + after, start_times=PodStartTimes(image_pull=pull, start_up=50)))
    for _ in range(3):
        cluster.wait(600)
        cluster.memory = from_stored(to_stored(Memory(groups=cluster.memory.groups)), Memory)
    cluster.pods.clear()
    assert cluster.wait(3600).replicas == {}
    return cluster.memory.groups["whole"].pod_start


def test_each_new_node_counts_once_and_the_figure_outlasts_the_node_and_the_leader():
    cluster = FakeCluster()
    assert cold_start(cluster, 300) == PodStartTimes(image_pull=300, start_up=50)
    assert cold_start(cluster, 100) == PodStartTimes(image_pull=240, start_up=50)


def test_a_pod_that_came_long_after_the_node_does_not_count():
    assert cold_start(FakeCluster(), 2, after=1500) is None
