import pytest

from gpu_autoscale.model.actions import Evict
from gpu_autoscale.model.pods import Owner, Toleration
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.planner.removal.recheck import recheck
from tests.builders import node, pod, pool
from tests.planner.fake_cluster import FakeCluster

TOLERATES_ALL = {"tolerations": (Toleration(operator="Exists"),)}


def replica(name="web-0", **fields):
    return pod(name, gpus=0, node="gpu", owner=Owner("ReplicaSet", "web"), **fields)


class PinnedReplica(FakeCluster):
    """Each evicted replica is replaced on the same node, as with a nodeName in its template."""

    def apply(self, action):
        done = super().apply(action)
        if isinstance(action, Evict):
            self.add(replica(f"web-{evictions(self)}", safe_to_evict=self.safe_to_evict, needs=self.needs))
        return done


def idle_with(pod, kind=FakeCluster):
    cluster = kind(pool(idle_timeout=60)).running("gpu").add(pod)
    cluster.safe_to_evict, cluster.needs = pod.safe_to_evict, {"tolerations": pod.needs.tolerations}
    cluster.nodes["worker"] = node("worker", gpus=0)
    return cluster


def evictions(cluster):
    return len([write for write in cluster.writes if isinstance(write, Evict)])


def test_a_pod_that_tolerates_the_removal_taint_is_not_evicted():
    cluster = idle_with(replica(needs=TOLERATES_ALL)).wait(3600)
    assert (evictions(cluster), cluster.reports["gpu"].reason) == (0, HeldByPod("team/web-0", "ToleratesRemoval"))


def test_it_is_evicted_if_it_says_that_this_is_safe():
    assert idle_with(replica(needs=TOLERATES_ALL, safe_to_evict=True)).wait(120).replicas == {}


@pytest.mark.parametrize("fields", [{}, {"needs": TOLERATES_ALL, "safe_to_evict": True}])
def test_a_pod_that_comes_back_is_evicted_once_even_across_a_restart(fields):
    cluster = idle_with(replica(**fields), PinnedReplica).wait(3600)
    cluster.restart()
    cluster.wait(3600)
    assert (evictions(cluster), cluster.reports["gpu"].reason) == (1, HeldByPod("team/web-1", "CameBack"))
    assert not cluster.has_removal_taint("gpu")
    del cluster.pods["web-1"]
    assert cluster.wait(10).replicas == {}


def test_a_pod_that_is_bound_just_as_the_taint_is_set_has_not_come_back():
    cluster = idle_with(replica()).wait(61)
    assert cluster.has_removal_taint("gpu")
    assert cluster.add(replica("late")).wait(10).replicas == {}


def test_a_validator_does_not_stop_the_last_check_although_the_api_server_does_not_mark_it():
    cluster = idle_with(pod("validator", node="gpu", validates_gpus=True)).wait(61)
    cluster.now += 5
    [write] = cluster.look().steps[0].actions
    machines = list(cluster.machines.values())
    assert write.replicas == 0
    assert recheck(write, cluster.sets["whole"], machines, [pod("validator", node="gpu")]) is None
