"""Scale-down for each way of getting a machine."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.actions import MarkMachine, RecordUsable
from gpu_autoscale.model.machines import NODE_GROUP_KINDS, ProviderError
from gpu_autoscale.planner.removal.recheck import recheck
from tests.builders import NOW, machine, machine_set, pending_pod, pod, pool
from tests.planner.disruption.builders import DAY, IDLE
from tests.planner.fake_cluster import FakeCluster

READY = 1200


def groups(kind, *names, **spec):
    names = names or ("whole",)
    return FakeCluster(pool(node_groups=names, **spec), sets=[machine_set(name, kind=kind) for name in names])


def grades(cluster):
    return {name: len([taint for taint in node.taints if taint.ours]) for name, node in cluster.nodes.items()}


@pytest.mark.parametrize("kind", NODE_GROUP_KINDS)
def test_a_pool_wakes_and_returns_to_zero(kind):
    cluster = groups(kind).add(pending_pod("x", gpus=4), pending_pod("y", gpus=4)).settle()
    for name in list(cluster.machines):
        cluster.join(name)
    cluster.settle().pods.clear()
    assert (cluster.wait(IDLE + 5).machines, cluster.made) == ({}, 2)


@pytest.mark.parametrize("kind", NODE_GROUP_KINDS)
def test_a_pod_that_lands_during_a_removal_cancels_it(kind):
    cluster = groups(kind).running("a").wait(IDLE + 1)
    assert cluster.has_removal_taint("a")
    assert list(cluster.add(pod(node="a")).wait(DAY).machines) == ["a"]
    assert not cluster.has_removal_taint("a")


@pytest.mark.parametrize("kind", NODE_GROUP_KINDS)
def test_a_failed_launch_moves_on_to_the_next_group(kind):
    cluster = groups(kind, "a", "b", max_nodes=1).add(pending_pod()).settle()
    cluster.change(cluster.machines, "a-1", error=ProviderError("Capacity", "sold out"))
    assert cluster.wait(5).replicas == {"b": 1}


@pytest.mark.parametrize("policy", ["Random", "Newest", "Oldest"])
def test_a_machine_deployment_loses_exactly_its_idle_machine(policy):
    cluster = FakeCluster(sets=[machine_set(kind="MachineDeployment", delete_policy=policy)])
    cluster.running("a").running("b").running("c").add(pod("x", node="a"), pod("y", node="c"))
    assert list(cluster.wait(IDLE + 5).machines) == ["a", "c"]


def in_rollout():
    cluster = groups("MachineDeployment").running("busy").running("idle").add(pod(node="busy", gpus=4))
    cluster.change(cluster.sets, "whole", rolling_out=True)
    cluster.machines["surge"] = machine("surge", created=NOW - 600)
    cluster.join("surge")
    return cluster


def test_nothing_is_removed_during_a_rollout():
    cluster = in_rollout().wait(DAY)
    assert (cluster.replicas, cluster.reports["idle"].reason.code) == ({"whole": 2}, "RollingOut")


def test_a_rollouts_surge_neither_holds_up_a_scale_up_nor_doubles_it():
    cluster = in_rollout().add(*(pending_pod(name, gpus=4) for name in "xyz"))
    assert cluster.settle().replicas == {"whole": 3}


def test_a_rollout_that_the_cache_missed_stops_the_write():
    cluster = groups("MachineDeployment").running("a").wait(IDLE + 1)
    cluster.now += 5
    (write,) = cluster.look().steps[0].actions
    machines = list(cluster.machines.values())
    assert recheck(write, cluster.sets["whole"], machines, []) is None
    assert recheck(write, replace(cluster.sets["whole"], rolling_out=True), machines, []).code == "RollingOut"


def behind_a_deletion():
    cluster = groups("MachineDeployment", "a", "b")
    cluster.machines["going"] = machine("going", "a", deleting=True, usable_at=NOW - DAY)
    return cluster.add(pending_pod()).settle()


def test_ready_timeout_waits_while_a_deleting_machine_blocks_its_replacement():
    cluster = behind_a_deletion().wait(2 * READY)
    assert (cluster.replicas, cluster.made) == ({"a": 1}, 0)
    del cluster.machines["going"]
    assert cluster.wait(READY - 1).replicas == {"a": 1}
    assert cluster.wait(10).replicas == {"b": 1}


def test_a_deletion_that_never_ends_does_not_keep_a_pod_waiting_for_ever():
    assert behind_a_deletion().wait(3 * READY + 10).replicas == {"b": 1}


def test_an_idle_machine_waits_for_a_deletion_without_blaming_the_busy_one():
    cluster = groups("MachineDeployment").running("busy").running("idle").running("going").add(pod(node="busy"))
    cluster.settle().change(cluster.machines, "going", deleting=True)
    cluster.wait(IDLE + 5)
    assert (cluster.replicas, cluster.reports["idle"].reason.code) == ({"whole": 3}, "Settling")


def test_nothing_is_added_beside_a_failed_replica_that_a_deletion_holds_up():
    cluster = groups("MachineDeployment").running("busy").add(pod("long", node="busy", gpus=4), pending_pod()).settle()
    cluster.change(cluster.machines, "whole-1", error=ProviderError("Capacity", "sold out"), deleting=True)
    assert cluster.wait(READY).replicas == {"whole": 2}
    del cluster.machines["whole-1"]
    assert cluster.wait(10).verdict().code == "NodeOnItsWay"


def test_a_node_pool_keeps_its_idle_nodes_until_all_are_idle():
    cluster = groups("NodePool").running("busy").running("idle").add(pod(node="busy")).wait(DAY)
    assert cluster.reports["idle"].reason.words(cluster.now).endswith("only to zero, and busy has to stay")
    assert not cluster.has_removal_taint("idle")
    cluster.pods.clear()
    assert cluster.wait(IDLE - 1).replicas == {"whole": 2}
    assert cluster.wait(2).has_removal_taint("busy") and cluster.has_removal_taint("idle")
    assert cluster.wait(5).machines == {}


def test_a_node_pools_machines_are_never_written():
    cluster = groups("NodePool").add(pending_pod()).settle()
    cluster.join("whole-1")
    cluster.settle().pods.clear()
    assert cluster.wait(DAY).machines == {}
    assert not [write for write in cluster.writes if isinstance(write, MarkMachine | RecordUsable)]


def test_one_held_node_keeps_its_node_pool():
    cluster = groups("NodePool").running("a", scale_down_disabled=True).running("b").wait(DAY)
    assert [each.reason.code for each in cluster.reports.values()] == ["ScaleDownDisabled", "OnlyScalesToZero"]


def test_a_failed_machine_stays_in_a_busy_node_pool():
    cluster = groups("NodePool").running("busy").add(pod(node="busy", gpus=4), pending_pod("next")).settle()
    cluster.change(cluster.machines, "whole-1", error=ProviderError("Capacity", "sold out"))
    cluster.pods.pop("next")
    assert cluster.wait(DAY).replicas == {"whole": 2}


@pytest.mark.parametrize(("min_nodes", "left"), [(0, 0), (1, 2), (2, 2), (3, 4)])
def test_whole_node_pools_go_as_far_as_the_minimum_allows(min_nodes, left):
    cluster = groups("NodePool", "a", "b", min_nodes=min_nodes)
    for name in ("a1", "b1", "a2", "b2"):
        cluster.running(name, name[0])
    assert (len(cluster.wait(DAY).machines), cluster.made) == (left, 0)


@pytest.mark.parametrize(("kind", "replicas"), [("NodePool", [2, 1, 1]), ("MachineDeployment", [4])])
def test_nodes_are_spread_over_node_pools(kind, replicas):
    cluster = groups(kind, "a", "b", "c").add(*(pending_pod(name, gpus=4) for name in "wxyz"))
    assert list(cluster.settle().replicas.values()) == replicas
    assert cluster.wait(600).made == 4


def test_node_pools_are_steered_as_wholes():
    cluster = groups("NodePool", "a", "b")
    for name in ("a1", "a2", "b1", "b2"):
        cluster.running(name, name[0])
    cluster.add(pod("x", node="a1"), pod("y", node="a2"), pod("z", node="b1", gpus=3))
    assert grades(cluster.settle()) == {"a1": 2, "a2": 2, "b1": 1, "b2": 1}
