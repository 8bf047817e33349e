import pytest
from msgspec.structs import replace

from gpu_autoscale.model.machines import ProviderError, Stage
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from tests.builders import machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import BROUGHT_UP, FakeCluster

READY, DAY = 1200, 86_400
QUOTA = ProviderError("Quota", "vCPU limit")


def zones(*names, **fields):
    sets = [machine_set(name, zone=f"us-east-1{name}") for name in names]
    return FakeCluster(pool(node_groups=names, **fields), sets=sets)


def fail_all(cluster):
    for name in cluster.machines:
        cluster.change(cluster.machines, name, error=QUOTA, goes_first=True)


@pytest.mark.parametrize("max_nodes", [1, 8])
def test_a_provider_error_moves_the_demand_at_once(max_nodes):
    cluster = zones("a", "b", max_nodes=max_nodes).add(pending_pod()).settle()
    fail_all(cluster)
    assert list(cluster.settle().machines) == ["b-2"]
    assert cluster.said("ProviderFailed")[0] == "machine a-1 failed because the account is out of quota: vCPU limit"


def test_every_untried_machine_set_comes_before_one_that_was_in_backoff():
    cluster, tried = zones("a", "b", "c").add(pending_pod()), []
    for _ in range(4):
        tried += cluster.wait(READY / 2).replicas
        fail_all(cluster)
    assert tried == ["a", "b", "c", "a"]


def test_failures_in_a_row_back_off_for_longer_up_to_a_cap():
    cluster, backoffs = FakeCluster().add(pending_pod("x", gpus=4), pending_pod("y", gpus=4)).settle(), []
    for _ in range(5):
        fail_all(cluster)
        backoffs.append(cluster.wait(1).verdict("x").until - cluster.now + 1)
        cluster.restart()
        assert cluster.wait(backoffs[-1] - 2).replicas == {}
        cluster.wait(2)
    assert backoffs == [300, 600, 1200, 1800, 1800]


def test_a_driver_that_never_comes_is_given_up_and_cannot_buy_without_end():
    cluster = FakeCluster().add(pending_pod()).settle()
    cluster.join("whole-1", gpus=0)
    assert cluster.wait(READY - 1).replicas == {"whole": 1}
    assert cluster.wait(5).replicas == {}
    assert "in stage Driver" in cluster.said("BringUpTimedOut")[0]
    assert [problem.code for problem in cluster.plan.pools[0].problems] == ["BackingOff"]
    assert cluster.wait(DAY).made <= 8


def test_editing_the_pool_ends_a_backoff():
    cluster = FakeCluster().add(pending_pod()).wait(READY + 5)
    cluster.pools = [pool(generation=2)]
    assert cluster.settle().replicas == {"whole": 1}


def test_a_remade_machine_makes_no_progress_until_it_passes_the_first():
    cluster = zones("a", "b").add(pending_pod()).settle()
    cluster.join("a-1", gpus=0)
    cluster.wait(READY / 2)
    cluster.machines, cluster.nodes = {}, {}
    cluster.reconcile()
    cluster.join("a-2", gpus=0)  # the scaler was away meanwhile
    assert cluster.wait(READY / 2 - 1).replicas == {"a": 1}
    assert cluster.wait(10).replicas == {"b": 1}


@pytest.mark.parametrize("remade", [False, True])
def test_a_machine_that_goes_between_two_plans_is_a_failed_attempt(remade):
    cluster = zones("a", "b").add(pending_pod()).wait(10)
    cluster.machines.clear()
    if remade:
        cluster.reconcile()
    assert cluster.wait(5).replicas == {"b": 1}
    assert cluster.memory.groups["a"].backoff.failures == 1
    assert cluster.said("DeletedDuringBringUp")[0].startswith("machine a-1 was deleted by something else")


def test_a_health_check_that_beats_every_plan_meets_a_growing_backoff():
    cluster = FakeCluster().add(pending_pod())
    for _ in range(360):
        cluster.wait(10).machines.clear()
    assert cluster.memory.groups["whole"].backoff.failures == 4
    assert cluster.made <= 8


def test_a_machine_that_we_gave_back_is_no_failure():
    cluster = FakeCluster(pool(idle_timeout=60)).add(pending_pod()).settle()
    cluster.pods.clear()
    assert cluster.wait(70).add(pending_pod()).wait(5).replicas == {"whole": 1}
    assert cluster.memory.groups["whole"].backoff is None


def test_a_failure_counts_although_a_health_check_deleted_the_machine_first():
    cluster = zones("a", "b").add(pending_pod()).settle()
    cluster.change(cluster.machines, "a-1", error=QUOTA, deleting=True)
    assert cluster.wait(5).replicas == {"b": 1}
    assert cluster.memory.groups["a"].backoff.failures == 1


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize("outage", [{"gpus": 0}, {"ready": False}, {"cordoned": True, "updating": True}])
def test_lost_gpus_buy_nothing_until_the_deadline_and_work_stays(outage, forgets):
    cluster = FakeCluster().running("a").add(pod("long", node="a")).settle()
    cluster.join("a", **outage)
    if forgets:
        cluster.memory = Memory()
        cluster.change(cluster.machines, "a", usable_at=0)
    assert cluster.add(pending_pod()).wait(READY - 1).replicas == {"whole": 1}
    assert cluster.reports["a"].stage is Stage.DEGRADED
    assert cluster.wait(10).replicas == {"whole": 2}
    assert "a" in cluster.wait(DAY).machines


@pytest.mark.parametrize(("demand", "replicas"), [([], {}), ([pending_pod()], {"whole": 1})])
def test_a_vanished_node_is_replaced_only_for_demand(demand, replicas):
    cluster = FakeCluster().running("a").add(pod("long", node="a")).settle()
    cluster.machines, cluster.nodes, cluster.pods = {}, {}, {}
    assert cluster.add(*demand).wait(70).replicas == replicas
    assert cluster.memory.groups["whole"].backoff is None


def test_a_new_node_that_an_upgrade_has_cordoned_has_refused_nothing():
    cluster = FakeCluster().add(pending_pod()).settle()
    cluster.join("whole-1", cordoned=True, updating=True)
    assert cluster.wait(300).memory.refusals == ()


@pytest.mark.parametrize("link", [{"provider_id": "aws:///i-1"}, {"machine": "whole-1"}])
def test_a_machine_that_was_never_linked_to_its_busy_node_is_not_given_up(link):
    cluster = FakeCluster().add(pending_pod()).settle()
    cluster.join("whole-1", **link)
    cluster.change(cluster.machines, "whole-1", node="", provider_id="aws:///i-1")
    assert list(cluster.add(pod(node="whole-1")).wait(DAY).machines) == ["whole-1"]
    cluster.pods.clear()
    assert cluster.wait(DAY).replicas == {}


def test_bare_metal_gets_an_hour_to_come_up():
    cluster = FakeCluster(pool(min_nodes=1), sets=[machine_set(template={"platform": "BareMetal"})])
    assert not cluster.wait(3599).said("BringUpTimedOut")
    assert cluster.wait(2).said("BringUpTimedOut")


NFD = {"feature.node.kubernetes.io/pci-10de.present": "true"}
DRIVER = BROUGHT_UP | {"nvidia.com/gpu.deploy.driver": "true"}


def test_a_slow_node_is_kept_while_it_makes_progress_even_across_a_restart():
    cluster = FakeCluster().add(pending_pod())
    for labels in ({}, DRIVER):
        cluster.wait(READY - 60).join("whole-1", labels, gpus=0)
        cluster.settle().restart()
    cluster.wait(READY - 60).join("whole-1")
    assert (cluster.settle().made, cluster.verdict().code) == (1, "FitsNow")


def test_the_whole_bring_up_may_take_three_times_ready_timeout():
    cluster = FakeCluster().add(pending_pod())
    for labels in ({}, NFD, DRIVER):
        cluster.wait(READY - 60).join("whole-1", labels, gpus=0)
    assert not cluster.wait(179).said("BringUpTimedOut")
    assert "after 1 h in all, in stage Driver" in cluster.wait(2).said("BringUpTimedOut")[0]


def test_going_back_and_forth_between_stages_is_no_progress():
    cluster = FakeCluster().add(pending_pod()).settle()
    for labels in (DRIVER, NFD, DRIVER):
        cluster.join("whole-1", labels, gpus=0)
        cluster.wait(READY / 3)
    assert "20 min without progress" in cluster.wait(1).said("BringUpTimedOut")[0]


@pytest.mark.parametrize("memory", ["none", "of the first release"])
def test_a_node_that_is_partitioning_at_minute_21_stays_whatever_is_remembered(memory):
    labels = {"nvidia.com/mig.config": "all-1g.5gb"}
    cluster = FakeCluster(pool(min_nodes=1), sets=[machine_set(instance_type="p4d.24xlarge", labels=labels)])
    cluster.wait(600).join("whole-1", DRIVER, gpus=0)
    cluster.wait(500).join("whole-1", DRIVER | {"nvidia.com/mig.config.state": "pending"}, gpus=8)
    remembered = replace(cluster.wait(160).memory.groups["whole"].machines["whole-1"], furthest_stage="", progress_at=0)
    cluster.memory = Memory(
        groups={} if memory == "none" else {"whole": NodeGroupMemory(machines={"whole-1": remembered})}
    )
    assert cluster.wait(600).reports["whole-1"].stage is Stage.PARTITIONING


@pytest.mark.parametrize("was_usable", [True, False])
def test_a_nodes_clock_starts_when_its_update_ends(was_usable):
    cluster = FakeCluster(pool(min_nodes=1)).settle()
    cluster.join("whole-1", gpus=4 if was_usable else 0)
    cluster.wait(300).join("whole-1", gpus=0, cordoned=True, updating=True)
    cluster.wait(READY - 60).join("whole-1", gpus=0)
    cluster.settle().restart()
    assert (list(cluster.wait(READY - 1).machines), cluster.made) == (["whole-1"], 1)
    assert "whole-1" not in cluster.wait(10).machines


@pytest.mark.parametrize("was_usable", [True, False])
def test_a_node_that_updates_for_longer_than_ready_timeout_is_kept_but_is_no_supply(was_usable):
    cluster = FakeCluster(pool(min_nodes=1)).settle()
    cluster.join("whole-1", gpus=4 if was_usable else 0)
    cluster.wait(300).join("whole-1", gpus=0, cordoned=True, updating=True)
    assert cluster.add(pending_pod()).wait(READY - 1).made == 1
    assert (cluster.wait(2).made, cluster.memory.groups["whole"].backoff) == (2, None)
    cluster.join("whole-2")
    cluster.pods.clear()
    assert "whole-1" in cluster.wait(DAY).machines
    assert cluster.said("UpdateOverdue")
