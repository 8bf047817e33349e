import pytest

from gpu_autoscale.model.actions import SetTaints
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.pools import Mode, SpareSlot
from gpu_autoscale.planner.steering import STEERING, WRITES_PER_PLAN
from tests.builders import GPU_TAINT, NOW, machine_set, node, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

DAY = 86_400


def busy(loads, sets=None, gpus=4, **spec):
    """One node for each load, named a, b, c and so on, with that many one-GPU pods."""
    cluster = FakeCluster(pool(**{"max_nodes": 100, **spec}), sets=sets)
    for index, load in enumerate(loads):
        name = chr(ord("a") + index)
        cluster.running(name, sets[index].name if sets else "whole", gpus=gpus)
        set_load(cluster, name, load)
    return cluster


def set_load(cluster, node, gpus, started=NOW):
    cluster.pods = {name: each for name, each in cluster.pods.items() if each.node != node}
    cluster.add(*(pod(f"{node}{number}", node=node, started=started) for number in range(gpus)))


def grades(cluster):
    return [sum(taint in STEERING for taint in node.taints) for node in cluster.nodes.values()]


def taint_writes(cluster):
    return sum(isinstance(write, SetTaints) for write in cluster.writes)


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ([1], [0]),
        ([1, 3], [2, 1]),
        ([2, 0, 3], [2, 3, 1]),
        ([1, 2, 3, 4], [3, 2, 1, 0]),
        ([3, 3, 2, 2, 1, 1, 1, 1], [1, 1, 1, 2, 2, 2, 3, 3]),
        ([4] * 12 + [3, 2, 1], [0] * 12 + [1, 2, 3]),  # full nodes take no share of the grades
        ([3, 2, 1] + [0] * 12, [1, 1, 2] + [3] * 12),  # nor do empty ones
    ],
)
def test_the_emptier_a_node_the_more_taints_it_gets(loads, expected):
    assert grades(busy(loads).settle()) == expected


def test_a_node_that_fills_up_keeps_its_taints_until_it_has_room_again():
    cluster = busy([3, 1]).settle()
    before = taint_writes(cluster)
    set_load(cluster, "b", 4)
    assert grades(cluster.wait(600)) == [1, 2] and taint_writes(cluster) == before
    set_load(cluster, "a", 1)
    set_load(cluster, "b", 3)
    assert grades(cluster.wait(600)) == [2, 1]


def test_steering_only_expresses_a_preference_and_keeps_other_taints():
    cluster = busy([3, 1])
    cluster.change(cluster.nodes, "b", taints=(GPU_TAINT, Taint("team", "vision", "PreferNoSchedule")))
    *theirs, _, ours = cluster.settle().nodes["b"].taints
    assert theirs == [GPU_TAINT, Taint("team", "vision", "PreferNoSchedule")]
    assert ours.effect == "PreferNoSchedule"


def test_a_steered_node_still_counts_as_room():
    cluster = busy([3, 1]).settle()
    cluster.add(pending_pod("new", gpus=3)).settle()
    assert grades(cluster) == [1, 2] and cluster.replicas == {"whole": 2}


def test_old_jobs_outweigh_slightly_more_new_ones():
    cluster = busy([3, 2])
    set_load(cluster, "b", 2, started=NOW - DAY)
    assert grades(cluster.settle()) == [2, 1]


def test_it_follows_a_change_of_load_within_the_idle_timeout_but_not_at_once():
    cluster = busy([3, 1]).settle()
    set_load(cluster, "a", 1)
    set_load(cluster, "b", 3)
    assert grades(cluster.wait(10)) == [1, 2]
    assert grades(cluster.wait(290)) == [2, 1]


def test_it_does_not_flap_between_nodes_that_are_nearly_level():
    cluster = busy([4, 4], gpus=8).settle()
    before = taint_writes(cluster)
    for turn in range(20):
        set_load(cluster, "a", 5 + turn % 2)
        set_load(cluster, "b", 6 - turn % 2)
        cluster.wait(600)
    assert taint_writes(cluster) == before == 2


def test_a_quiet_pool_is_not_written_to_as_its_jobs_age():
    cluster = busy([3, 1])
    set_load(cluster, "b", 1, started=NOW - 2 * DAY)
    before = grades(cluster.settle())
    cluster.restart()
    assert grades(cluster.wait(30 * DAY).settle()) == before == [2, 1]


@pytest.mark.parametrize("spec", [{"steer": False}, {"mode": Mode.ADVISE}, {"mode": Mode.GROW_ONLY}, {"min_nodes": 2}])
def test_taints_are_never_set_and_are_lifted_where_no_node_should_drain(spec):
    assert taint_writes(busy([3, 1], **spec).settle()) == 0
    cluster = busy([3, 1]).settle()
    cluster.pools = [pool(**spec)]
    assert grades(cluster.wait(150).settle()) == [0, 0]


def test_taints_are_lifted_at_once_when_the_pool_is_deleted():
    cluster = busy([3, 1]).settle()
    cluster.pools = []
    assert grades(cluster.settle()) == [0, 0]


@pytest.mark.parametrize("state", [{"cordoned": True}, {"updating": True}])
def test_a_node_under_maintenance_is_not_steered(state):
    cluster = busy([3, 2, 1])
    cluster.change(cluster.nodes, "c", **state)
    assert grades(cluster.settle()) == [1, 2, 0]


def test_prepaid_nodes_fill_first():
    sets = [machine_set("rented"), machine_set("prepaid", template={"prepaid": True})]
    assert grades(busy([3, 1], sets, node_groups=("rented", "prepaid")).settle()) == [1, 0]


def test_the_dearer_of_two_equally_busy_nodes_drains():
    sets, prices = [machine_set("dear"), machine_set("cheap")], FrozenMap({"dear": 8, "cheap": 3})
    assert grades(busy([2, 2], sets, node_groups=("dear", "cheap"), hourly_prices=prices).settle()) == [2, 1]


def test_a_large_pool_is_graded_a_few_writes_at_a_time():
    cluster = busy([1 + index % 4 for index in range(60)], gpus=8)
    assert len(cluster.look().steps) == WRITES_PER_PLAN
    cluster.wait(3600)
    by_load = [grades(cluster)[load::4] for load in range(4)]
    assert [sorted(set(each)) for each in by_load] == [[3], [2, 3], [1, 2], [1]]


def test_the_three_taints_have_their_published_names():
    taints = busy([4, 3, 2, 1], gpus=8).settle().nodes["d"].taints
    assert [taint.key for taint in taints if taint.ours] == [f"gpu-autoscale.io/draining-{n}" for n in (1, 2, 3)]


def test_a_job_of_a_day_does_not_outweigh_four_new_ones():
    cluster = busy([4, 1], gpus=8)
    set_load(cluster, "b", 1, started=NOW - DAY)
    assert grades(cluster.settle()) == [1, 2]


def test_price_is_compared_for_one_gpu_and_not_for_the_node():
    sets = [machine_set("small", "g7e.12xlarge"), machine_set("large", "g5.12xlarge")]
    prices = FrozenMap({"small": 3, "large": 4})
    cluster = busy([1, 1], sets, node_groups=("small", "large"), hourly_prices=prices)
    cluster.join("a", gpus=2)
    assert grades(cluster.settle()) == [2, 1]


def test_the_emptier_of_two_prepaid_nodes_drains():
    sets = [machine_set(name, template={"prepaid": True}) for name in ("one", "two")]
    assert grades(busy([1, 3], sets, node_groups=("one", "two"), mode=Mode.SCALE).settle()) == [2, 1]


def test_a_node_that_is_being_removed_does_not_stop_the_others_from_being_steered():
    cluster = busy([0, 3, 1]).wait(600)
    assert cluster.has_removal_taint("a") and grades(cluster)[1:] == [1, 2]
    cluster.change(cluster.nodes, "c", taints=(GPU_TAINT,))
    cluster.restart()
    assert grades(cluster.settle())[1:] == [1, 2]


def test_a_node_without_taints_does_not_stop_the_others_from_being_steered():
    cluster = busy([3, 1])
    cluster.change(cluster.nodes, "a", taints=())
    assert grades(cluster.settle()) == [1, 2]


def test_a_node_gets_one_write_of_its_taints_in_a_plan():
    cluster = busy([3, 0]).wait(599)
    cluster.now += 1
    cluster.change(cluster.nodes, "b", taints=(GPU_TAINT,))
    cluster.restart()
    writes = [action for step in cluster.look().steps for action in step.actions if isinstance(action, SetTaints)]
    assert [write.node for write in writes] == ["b"]


def replica(node):
    return pod(f"replica-{node}", node=node, owner=Owner("ReplicaSet", "model"), prefers_spread=True)


def test_a_replica_on_a_node_that_is_not_steered_lifts_the_taints_of_one_other_node_at_once():
    cluster = busy([3, 2, 1])
    cluster.nodes["static"] = node("static")
    assert grades(cluster.settle()) == [1, 2, 3, 0]
    assert grades(cluster.add(replica("static")).settle()) == [0, 2, 3, 0]
    before = taint_writes(cluster)
    assert taint_writes(cluster.wait(DAY)) == before


def test_a_third_replica_gets_a_third_node():
    cluster = busy([4, 2, 1], gpus=8).add(replica("a"), replica("b"))
    assert grades(cluster.settle()) == [1, 2, 2]


def test_a_spare_slot_is_the_last_place_for_a_pod_even_at_the_minimum():
    assert grades(busy([1, 0], min_nodes=2, spare_slots=(SpareSlot(gpus=4),)).settle()) == [1, 3]
