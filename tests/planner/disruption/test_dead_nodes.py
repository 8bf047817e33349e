"""Machines whose Node is silent or missing, and failed machines that cannot be removed."""

import pytest

from gpu_autoscale.model.machines import Instance, ProviderError
from gpu_autoscale.model.nodes import SHUT_DOWN, Taint
from gpu_autoscale.model.pools import Mode
from tests.builders import NOW, machine, machine_set, pending_pod, pod, pool
from tests.planner.disruption.builders import DAY
from tests.planner.fake_cluster import FakeCluster

READY = 1200


def silent(instance=Instance.UNKNOWN, platform="AWS", mode=None, **node):
    """The pool's only node has stopped reporting, and the replacement of its pod waits."""
    cluster = FakeCluster(pool(max_nodes=1, mode=mode), sets=[machine_set(template={"platform": platform})])
    cluster.running("a").add(pod("old", 4, node="a", deleting=True)).settle().add(pending_pod(gpus=4))
    cluster.change(cluster.nodes, "a", ready=False, silent_since=NOW, **node)
    cluster.change(cluster.machines, "a", instance=instance)
    return cluster


@pytest.mark.parametrize("mode", [Mode.SCALE, Mode.GROW_ONLY])
def test_a_node_whose_instance_is_gone_goes_with_its_pods(mode):
    assert list(silent(Instance.GONE, mode=mode).wait(5).machines) == ["whole-1"]


@pytest.mark.parametrize("says", [{"instance": Instance.STOPPED}, {"taints": (Taint(SHUT_DOWN),)}])
def test_a_stopped_instance_goes_after_ready_timeout_but_only_in_scale_mode(says):
    cluster = silent(**says)
    assert "a" in cluster.wait(READY - 1).machines and "a" not in cluster.wait(10).machines
    assert "a" in silent(mode=Mode.GROW_ONLY, **says).wait(DAY).machines


@pytest.mark.parametrize("held", [{"cordoned": True}, {"updating": True}, {"hold_until": NOW + 2 * DAY}])
def test_holds_still_keep_a_dead_node(held):
    cluster = silent(Instance.GONE, **held).wait(DAY)
    assert "a" in cluster.machines and "its instance is gone" in cluster.verdict().words(cluster.now)


def test_a_node_that_is_merely_unreachable_stays_and_is_named():
    cluster = silent().wait(DAY)
    assert "a" in cluster.machines and "node a has been unreachable for 24 h" in cluster.verdict().words(cluster.now)
    assert [each.code for each in cluster.plan.pools[0].problems] == ["ScaleDownBlocked"]


@pytest.mark.parametrize(
    ("platform", "mode", "instance", "stays_for"),
    [
        ("BareMetal", None, Instance.UNKNOWN, DAY),
        ("BareMetal", None, Instance.GONE, DAY),
        ("", None, Instance.UNKNOWN, DAY),
        ("AWS", Mode.GROW_ONLY, Instance.UNKNOWN, DAY),
        ("AWS", Mode.GROW_ONLY, Instance.GONE, 0),
        ("AWS", None, Instance.UNKNOWN, 0),
        ("BareMetal", Mode.SCALE, Instance.UNKNOWN, 3599),
    ],
)
def test_a_machine_whose_node_object_is_missing(platform, mode, instance, stays_for):
    cluster = FakeCluster(pool(mode=mode), sets=[machine_set(template={"platform": platform})]).running("a")
    del cluster.nodes["a"]
    cluster.change(cluster.machines, "a", instance=instance)
    assert "a" in cluster.wait(stays_for).machines
    assert ("a" in cluster.wait(10).machines) == (stays_for == DAY)


@pytest.mark.parametrize(("kind", "mode"), [("NodePool", None), ("MachineSet", Mode.GROW_ONLY)])
def test_a_group_whose_failed_machine_cannot_be_removed_stops_growing_until_an_edit(kind, mode):
    cluster = FakeCluster(pool(mode=mode), sets=[machine_set(kind=kind)]).running("busy")
    cluster.add(pod("work", 4, node="busy"), pending_pod()).settle().join("whole-1", gpus=0)
    assert cluster.wait(DAY).replicas == {"whole": 2} and cluster.verdict().code == "StoppedGrowing"
    assert cluster.said("FailedMachinesStay")
    cluster.pools = [pool(mode=mode, generation=2)]
    assert cluster.settle().replicas == {"whole": 3}


def test_a_machine_that_never_gets_an_instance_does_not_keep_a_pod_from_the_other_zone():
    sets = [machine_set("a", kind="NodePool"), machine_set("b", zone="us-east-1b", kind="NodePool")]
    cluster = FakeCluster(pool(node_groups=("a", "b"), max_nodes=2), sets=sets).running("busy", "a")
    cluster.machines["refused"] = machine("refused", "a", error=ProviderError("Capacity", "none left"))
    cluster.change(cluster.sets, "a", replicas=2)
    assert cluster.add(pod("work", 4, node="busy"), pending_pod()).wait(61).replicas == {"a": 2, "b": 1}


def test_a_deletion_that_does_not_finish_is_a_problem():
    cluster = FakeCluster().running("a")
    cluster.change(cluster.machines, "a", deleting=True, deleting_since=NOW, deletion_waits_for="a hook is present")
    cluster.change(cluster.sets, "whole", replicas=0)
    assert not cluster.wait(READY - 1).said("ScaleDownBlocked")
    assert "has not finished after 20 min: a hook is present" in cluster.wait(2).said("ScaleDownBlocked")[0]
