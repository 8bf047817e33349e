"""Spare slots: room of a given width on one node."""

import pytest

from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pools import SpareSlot
from tests.builders import machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

HOUR = 3600
WIDE = (SpareSlot(gpus=4),)


def half_full(**spec):
    cluster = FakeCluster(pool(**spec)).running("a").running("b")
    return cluster.add(pod("one", gpus=2, node="a"), pod("two", gpus=2, node="b"))


def problems(cluster):
    return [each.code for each in cluster.plan.pools[0].problems]


def test_two_and_two_are_four_spare_gpus_but_no_slot_of_four():
    assert half_full(spare_gpus=4).settle().replicas == {"whole": 2}
    cluster = half_full(spare_slots=WIDE).settle()
    assert cluster.replicas == {"whole": 3}
    assert "1 spare slot of 4 GPUs" in cluster.said("ScaledUp")[0]
    cluster.join("whole-1")
    assert (cluster.wait(HOUR).replicas, cluster.made, problems(cluster)) == ({"whole": 3}, 1, [])


def test_a_pod_takes_the_slot_and_the_slot_is_made_good():
    cluster = FakeCluster(pool(spare_slots=WIDE)).running("a").add(pending_pod(gpus=4)).settle()
    assert (cluster.verdict().code, cluster.replicas) == ("FitsNow", {"whole": 2})


def test_an_empty_node_goes_once_a_busy_one_has_the_room():
    cluster = half_full(spare_slots=(SpareSlot(gpus=2, count=2),)).running("c")
    assert cluster.wait(HOUR).replicas == {"whole": 2}


def test_slots_of_two_widths_and_spare_gpus_add_up():
    cluster = FakeCluster(pool(spare_slots=(SpareSlot(gpus=1), SpareSlot(gpus=3, count=2)), spare_gpus=2))
    assert cluster.settle().replicas == {"whole": 3}


@pytest.mark.parametrize("spec", [{"spare_slots": WIDE}, {"spare_gpus": 4}])
@pytest.mark.parametrize("trouble", [{"cordoned": True}, {"taints": (Taint("example.com/maintenance"),)}])
def test_room_on_a_node_that_takes_no_pods_is_not_spare(spec, trouble):
    cluster = FakeCluster(pool(**spec)).running("a").running("b").add(pod(gpus=4, node="a")).settle()
    cluster.change(cluster.nodes, "b", **trouble)
    assert cluster.settle().replicas == {"whole": 3}


def test_only_a_machine_set_that_is_wide_enough_is_raised():
    sets = [machine_set("small", "g5.2xlarge"), machine_set("whole")]
    cluster = FakeCluster(pool(node_groups=("small", "whole"), spare_slots=WIDE), sets=sets)
    assert cluster.settle().replicas == {"whole": 1}


@pytest.mark.parametrize("slot", [SpareSlot(gpus=8), SpareSlot(gpus=1, resource="nvidia.com/mig-1g.5gb")])
def test_a_slot_that_no_node_could_hold_buys_nothing_and_is_reported(slot):
    cluster = FakeCluster(pool(spare_slots=(slot,))).settle()
    assert (cluster.replicas, problems(cluster)) == ({}, ["SpareSlotFitsNoNode"])


def test_a_slot_yields_to_pods_under_max_nodes_and_says_so():
    cluster = FakeCluster(pool(spare_slots=WIDE, max_nodes=1)).add(pending_pod()).settle()
    assert (cluster.replicas, cluster.verdict().code) == ({"whole": 1}, "NodeOnItsWay")
    assert cluster.said("SpareSlotsShort")[0].startswith("it lacks 1 spare slot of 4 GPUs: pool tuning may have")
