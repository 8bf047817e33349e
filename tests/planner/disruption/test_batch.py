import pytest

from gpu_autoscale.model.actions import Evict
from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.planner.disruption.batch import EVICTION_TIMEOUT
from tests.builders import NOW, machine, machine_set, pending_pod, pod, pool
from tests.planner.disruption.builders import IDLE, cpu_pod, idle_node
from tests.planner.fake_cluster import FakeCluster


def abandoned_scale_up(delete_policy):
    """Beside a busy node, a replica that has no Machine yet, and whose pod has been deleted."""
    cluster = FakeCluster(sets=[machine_set(delete_policy=delete_policy)]).running("busy")
    cluster.controller_runs = False
    cluster.add(pod("work", gpus=4, node="busy"), pending_pod()).wait(1)
    assert cluster.replicas == {"whole": 2}
    del cluster.pods["pod"]
    return cluster


def test_with_delete_policy_oldest_a_replica_without_a_machine_is_not_taken_back():
    cluster = abandoned_scale_up("Oldest").wait(IDLE + 10)
    assert cluster.replicas == {"whole": 2}
    assert "could delete machine busy instead" in cluster.reports["whole#1"].reason.words(cluster.now)


@pytest.mark.parametrize("policy", ["Random", "Newest"])
def test_with_other_delete_policies_it_is(policy):
    assert abandoned_scale_up(policy).wait(IDLE + 10).replicas == {"whole": 1}


def test_with_delete_policy_oldest_a_marked_machine_still_goes():
    cluster = idle_node(sets=[machine_set(delete_policy="Oldest")]).running("busy").add(pod(node="busy"))
    assert list(cluster.wait(IDLE + 10).machines) == ["busy"]


def test_nothing_is_removed_while_a_replica_that_stays_has_no_machine():
    cluster = idle_node()
    cluster.controller_runs = False
    cluster.change(cluster.sets, "whole", replicas=2)
    cluster.wait(IDLE + 10)
    assert (cluster.writes, cluster.reports["a"].reason.code) == ([], "Settling")


def test_a_scale_down_does_not_begin_in_the_plan_that_scales_up():
    cluster = idle_node(pool(idle_timeout=20)).add(cpu_pod(cpu=45))
    cluster.look()
    cluster.now += 20
    resizes = cluster.add(pending_pod(cpu=8)).look().resizes
    assert [(each.before, each.after) for each in resizes] == [(1, 2)]


def test_one_scale_down_is_reported_until_replicas_are_lowered():
    cluster = idle_node().running("busy").add(pod(node="busy"))
    cluster.controller_runs = False
    assert [(each.before, each.after) for each in cluster.wait(IDLE + 1).plan.resizes] == [(2, 1)]
    del cluster.pods["pod"]
    assert cluster.wait(2 * IDLE).plan.resizes == ()


def test_a_node_that_falls_due_during_a_scale_down_waits_for_the_next():
    cluster = idle_node().wait(2).running("b").wait(IDLE)
    assert cluster.sets["whole"].removal.machines == ("a",)
    assert list(cluster.wait(1).machines) == ["b"]


def test_a_scale_down_whose_evictions_keep_failing_is_cancelled_and_tried_again_later():
    cluster = idle_node().add(cpu_pod()).wait(IDLE)
    give_up_at = NOW + IDLE + EVICTION_TIMEOUT
    cluster.now = give_up_at - 1
    still_trying = cluster.look()
    assert [step.actions for step in still_trying.steps] == [(Evict("team", "web", "web"),)]
    assert still_trying.wake_at == give_up_at

    cluster.now = give_up_at  # the API server has refused every eviction
    cluster.settle()
    assert not cluster.has_removal_taint("a") and not cluster.machines["a"].marked
    assert (cluster.sets["whole"].removal, cluster.reports["a"].remove_at) == (None, give_up_at + IDLE)
    assert cluster.wait(IDLE + 10).replicas == {}


def test_a_slow_scale_down_with_nothing_to_evict_is_not_cancelled():
    cluster = idle_node().wait(IDLE)
    cluster.now += 2 * EVICTION_TIMEOUT
    assert cluster.settle().replicas == {}


def test_a_failed_machine_that_the_controller_would_pick_joins_a_scale_down_that_is_under_way():
    cluster = idle_node().wait(IDLE + 1)
    cluster.machines["failed"] = machine("failed", error=ProviderError("Quota", "used up"), goes_first=True)
    cluster.change(cluster.sets, "whole", replicas=2)
    assert set(cluster.settle().sets["whole"].removal.machines) == {"a", "failed"}
    assert cluster.said("RemovalCancelled") == []


def test_with_delete_policy_oldest_a_busy_machine_that_is_over_a_year_old_holds_the_removal():
    cluster = idle_node(sets=[machine_set(delete_policy="Oldest")]).running("busy").add(pod(node="busy"))
    cluster.change(cluster.machines, "busy", created=cluster.now - 400 * 86_400)
    assert list(cluster.wait(3600).machines) == ["a", "busy"]
    assert cluster.reports["a"].reason.code == "AnotherMachineCouldGo"
