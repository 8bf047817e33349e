"""spec.groups, and an instance type that its zone does not offer."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import Instance, ProviderError
from gpu_autoscale.model.nodes import ENDING_TAINT
from gpu_autoscale.model.pods import GangRef, Owner
from gpu_autoscale.model.pools import GroupLimit, Mode
from gpu_autoscale.planner.steering import STEERING
from tests import builders
from tests.builders import NOW
from tests.planner.fake_cluster import FakeCluster

HOUR = 3600
WRONG_ZONE = (
    "Your requested instance type (g5.12xlarge) is not supported in your requested Availability Zone (us-east-1e). "
    "Please retry your request by not specifying an Availability Zone or choosing us-east-1a, us-east-1b."
)


def cluster_with(limit, block=True, max_nodes=10, groups=("block", "on-demand"), **pool):
    prepaid = builders.machine_set("block")
    prepaid = replace(prepaid, template=replace(prepaid.template, prepaid=True, capacity_block=block))
    limits = FrozenMap({"block": limit})
    pool = builders.pool(node_groups=groups, max_nodes=max_nodes, group_limits=limits, hourly_price=5, **pool)
    return FakeCluster(pool, sets=[prepaid, builders.machine_set("on-demand")])


def wide(*names):
    return [builders.pending_pod(name, gpus=4) for name in names]


def sizes(cluster):
    return cluster.sets["block"].replicas, cluster.sets["on-demand"].replicas


def test_a_reservation_of_one_gets_one_and_the_rest_go_elsewhere():
    cluster = cluster_with(GroupLimit(max_nodes=1)).add(*wide("a", "b", "c"))
    cluster.settle()
    assert sizes(cluster) == (1, 2)


def test_with_nowhere_else_the_limit_is_the_reason():
    cluster = cluster_with(GroupLimit(max_nodes=1), groups=("block",)).add(*wide("a", "b"))
    cluster.settle()
    assert {cluster.verdict(name).code for name in "ab"} == {"NodeOnItsWay", "GroupAtMaximum"}


def test_nothing_is_added_before_the_start_and_the_plan_wakes_for_it():
    cluster = cluster_with(GroupLimit(start=NOW + HOUR), groups=("block",)).add(*wide("pod"))
    cluster.settle()
    assert (cluster.verdict().code, cluster.plan.wake_at) == ("CapacityNotBegun", NOW + HOUR)
    cluster.wait(HOUR)
    assert sizes(cluster) == (1, 0)


@pytest.mark.parametrize(
    ("minutes", "block", "wanted"), [(55, True, (1, 0)), (45, True, (0, 0)), (25, False, (1, 0)), (15, False, (0, 0))]
)
def test_no_node_is_added_that_would_be_terminated_before_it_is_usable(minutes, block, wanted):
    cluster = cluster_with(GroupLimit(end=NOW + 60 * minutes), block, groups=("block",)).add(*wide("pod"))
    cluster.settle()
    assert sizes(cluster) == wanted


@pytest.mark.parametrize(("minutes", "wanted"), [(95, (1, 0)), (85, (0, 1))])
def test_in_its_last_hour_a_block_comes_after_capacity_that_lasts(minutes, wanted):
    cluster = cluster_with(GroupLimit(end=NOW + 60 * minutes)).add(*wide("pod"))
    cluster.settle()
    assert sizes(cluster) == wanted


@pytest.mark.parametrize(("hours", "moved"), [(30, True), (1.2, False)])
def test_consolidation_moves_no_pod_to_a_node_that_is_about_to_end(hours, moved):
    cluster = cluster_with(GroupLimit(end=NOW + hours * HOUR), consolidate_after=60, mode=Mode.SCALE)
    movable = builders.pod("movable", node="paid", owner=Owner("ReplicaSet", "web"), safe_to_evict=True)
    cluster.running("old", "block").running("paid", "on-demand").add(builders.pod("train", node="old"), movable)
    cluster.wait(120)
    assert bool(cluster.said("EvictedToConsolidate")) == moved


def test_the_end_of_a_block_in_grow_only():
    cluster = cluster_with(GroupLimit(end=NOW + 3 * HOUR), max_nodes=2, mode=Mode.GROW_ONLY)
    cluster.running("old", "block").add(builders.pod("train", node="old")).settle()
    assert not cluster.said("CapacityEnding")

    cluster.wait(1.5 * HOUR)
    told = [event.subject.name for event in cluster.events if event.reason.code == "CapacityEnding"]
    assert "train" in told
    assert set(STEERING) <= set(cluster.nodes["old"].taints)
    assert ENDING_TAINT not in cluster.nodes["old"].taints

    cluster.wait(0.75 * HOUR)
    assert ENDING_TAINT in cluster.nodes["old"].taints
    cluster.add(builders.pending_pod("next")).settle()
    assert sizes(cluster) == (1, 1)
    assert "train" in cluster.pods


@pytest.mark.parametrize("instance", [Instance.UNKNOWN, Instance.GONE])
def test_a_terminated_machine_does_not_fill_the_pool(instance):
    cluster = cluster_with(GroupLimit(end=NOW + 600), max_nodes=1, mode=Mode.GROW_ONLY)
    cluster.running("old", "block", ready=False, silent_since=NOW - 10)
    cluster.change(cluster.machines, "old", instance=instance)
    cluster.add(*wide("pod")).settle()
    assert sizes(cluster)[1] == 1


def test_an_ended_reservation_runs_at_full_price_so_its_idle_node_goes():
    cluster = cluster_with(GroupLimit(end=NOW + 2 * HOUR), block=False, mode=None).running("old", "block")
    cluster.wait(HOUR)
    assert sizes(cluster) == (1, 0)
    cluster.wait(1.5 * HOUR)
    assert sizes(cluster) == (0, 0)


def test_a_type_that_the_zone_does_not_offer_is_not_tried_again_until_the_template_changes():
    cluster = FakeCluster().add(*wide("pod"))
    cluster.settle()
    (name,) = cluster.machines
    cluster.change(cluster.machines, name, error=ProviderError("NotOffered", WRONG_ZONE))
    cluster.wait(48 * HOUR)
    cluster.pools = [replace(cluster.pools[0], generation=7)]
    cluster.restart()
    cluster.wait(HOUR)
    assert (cluster.made, cluster.verdict().zones) == (1, ("us-east-1a", "us-east-1b"))

    cluster.change(cluster.sets, "whole", template=replace(cluster.sets["whole"].template, fingerprint="edited"))
    cluster.settle()
    assert cluster.made == 2


def test_a_gang_that_is_larger_than_the_reservation_gets_none_of_it():
    gang = GangRef("Kueue", "train", 2)
    cluster = cluster_with(GroupLimit(max_nodes=1), groups=("block",))
    cluster.add(*(builders.pending_pod(name, gpus=4, gang=gang) for name in "ab")).settle()
    assert sizes(cluster) == (0, 0)


def test_a_minimum_spills_over_from_a_full_group():
    cluster = cluster_with(GroupLimit(max_nodes=1), min_nodes=3)
    cluster.settle()
    assert sizes(cluster) == (1, 2)
