import pytest
from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.gangs import Gang
from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.pods import GangRef
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.shapes import ShapeOverride
from tests.builders import NOW, machine_set, pending_pod, pool
from tests.planner.fake_cluster import FakeCluster

SOLD_OUT = ProviderError("Capacity", "InsufficientInstanceCapacity")


def ranks(count, size=None, kind="Kueue"):
    gang = GangRef(kind, "train", count if size is None else size)
    return [pending_pod(f"rank-{index}", gpus=4, gang=gang) for index in range(count)]


def two_zones(max_nodes=8):
    sets = [machine_set("a"), machine_set("b", zone="us-east-1b")]
    return FakeCluster(pool(node_groups=["a", "b"], max_nodes=max_nodes), sets=sets)


def test_a_gang_that_the_pools_cannot_hold_buys_nothing_and_hears_by_how_much():
    cluster = FakeCluster(pool(max_nodes=3)).add(*ranks(4)).settle()
    assert cluster.replicas == {}
    assert cluster.verdict("rank-0").words(NOW) == (
        "gang team/train needs room for 4 pods at once and misses by 1 pod (4 GPUs), so there is no scale-up: "
        "pool tuning may have at most 3 nodes (spec.maxNodes)"
    )
    assert cluster.add(pending_pod()).settle().replicas == {"whole": 1}


def test_a_gang_waits_for_all_of_its_pods():
    cluster = FakeCluster().add(*ranks(2, size=3)).wait(3600)
    assert (cluster.replicas, cluster.verdict("rank-0").code) == ({}, "GangIncomplete")
    launcher = pending_pod("launcher", gpus=0, gang=GangRef("Kueue", "train", 3))
    assert cluster.add(launcher).settle().replicas == {"whole": 2}


def test_a_job_set_that_starts_in_stages_is_not_kept_waiting():
    cluster = FakeCluster(gangs=[Gang(kind="JobSet", namespace="team", name="train", size=3)])
    assert cluster.add(*ranks(2, size=0, kind="JobSet")).wait(10).replicas == {}
    assert cluster.wait(30).replicas == {"whole": 2}


@pytest.mark.parametrize(("quota", "replicas"), [(False, {"whole": 3}), (True, {})])
def test_pods_beyond_the_minimum_stand_alone_and_a_queued_gang_buys_nothing(quota, replicas):
    gang = Gang(kind="Volcano", namespace="team", name="train", size=2, waits_for_quota=quota)
    assert FakeCluster(pool(max_nodes=3), gangs=[gang]).add(*ranks(5, 0, "Volcano")).settle().replicas == replicas


def test_a_gang_joins_its_running_members_zone():
    cluster = two_zones().running("first", "b")
    first, *rest = ranks(3)
    assert cluster.add(replace(first, node="first", unschedulable=None), *rest).settle().replicas == {"b": 3}


def test_early_nodes_wait_for_the_rest():
    cluster = FakeCluster(pool(idle_timeout=60)).add(*ranks(3)).settle()
    cluster.join("whole-1")
    assert len(cluster.wait(1100).machines) == 3
    assert cluster.memory.refusals == ()


@pytest.mark.parametrize("max_nodes", [3, 4, 8])
def test_a_gang_that_cannot_be_completed_moves_as_a_whole(max_nodes):
    cluster = two_zones(max_nodes).add(*ranks(3)).settle()
    cluster.join("a-1")
    cluster.join("a-2")
    cluster.wait(10).change(cluster.machines, "a-3", error=SOLD_OUT)
    assert cluster.wait(20).replicas == {"b": 3}


def test_with_nowhere_else_to_go_early_nodes_wait_until_the_deadline():
    cluster = FakeCluster(pool(idle_timeout=60)).add(*ranks(2)).settle()
    cluster.join("whole-1")
    for _ in range(13):
        assert "whole-1" in cluster.machines
        for name in cluster.machines.keys() - {"whole-1"}:
            cluster.change(cluster.machines, name, error=SOLD_OUT)
        cluster.wait(95)
    assert "whole-1" not in cluster.machines


def test_a_wrong_override_does_not_buy_a_gang_again_and_again():
    wrong = pool(node=ShapeOverride(allocatable=FrozenMap({GPU: 8})))
    cluster = FakeCluster(wrong).add(*(pending_pod(name, gpus=8, gang=GangRef("Kueue", "train", 2)) for name in "xy"))
    for _ in range(24 * 12):
        for name in cluster.wait(300).machines.keys() - cluster.nodes.keys():
            cluster.join(name, gpus=4)
    assert cluster.made <= 2 * 5  # one try for each time that the refusal expires in a day


def leader_worker_group(index, pods, size):
    gang = GangRef("LeaderWorkerSet", f"llm-{index}", size)
    return [pending_pod(f"llm-{index}-{number}", gpus=4, gang=gang) for number in range(pods)]


def test_each_leader_worker_group_gets_all_of_its_nodes_or_none():
    cluster = FakeCluster(pool(max_nodes=3)).add(*leader_worker_group(0, 2, 2), *leader_worker_group(1, 2, 2)).settle()
    assert cluster.replicas == {"whole": 2}
    assert cluster.verdict("llm-1-0").code == "GangDoesNotFit"


def test_a_leader_whose_workers_are_created_only_once_it_runs_still_gets_a_node():
    cluster = FakeCluster().add(*leader_worker_group(0, 1, 4)).wait(120)
    assert cluster.replicas == {"whole": 1}
