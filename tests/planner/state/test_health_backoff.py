from functools import partial

import pytest

from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.pods import Owner
from tests.builders import machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster
from tests.planner.unhealthy import DAY, evict, flap, lose_one_gpu, offer, reject, report_fault, set_pressure

BOOT = 300
TRAINER = Owner("Job", "trainer")


def next_node(cluster):
    """Waits for the machine that is on its way, and lets it become usable."""
    cluster.wait(BOOT)
    [name] = [name for name, machine in cluster.machines.items() if not machine.node]
    cluster.join(name)
    cluster.wait(1)
    return name


def wait_out_backoff(cluster):
    """Its length. Nothing is added before its end."""
    reason, made = cluster.settle().verdict(), cluster.made
    if reason.code == "NodeOnItsWay":
        return 0
    seconds = reason.until - cluster.now
    assert cluster.wait(seconds - 1).made == made and cluster.wait(1).made == made + 1
    return seconds


def after_two_bad_nodes(*pools, **more):
    cluster = FakeCluster(*pools, **more).add(pending_pod(gpus=4))
    for _ in range(2):
        lose_one_gpu(cluster, next_node(cluster)).settle()
    return cluster


@pytest.mark.parametrize("symptom", [reject, lose_one_gpu])
def test_new_nodes_that_keep_turning_out_unhealthy_are_replaced_ever_more_slowly(symptom):
    cluster = FakeCluster().add(pending_pod(gpus=4))
    waits = [wait_out_backoff(symptom(cluster, next_node(cluster))) for _ in range(6)]
    assert waits == [0, 600, 3600, 7200, 21_600, 21_600]


def test_it_says_why():
    assert after_two_bad_nodes().said("BackingOff")[-1] == (
        "MachineSet whole is in backoff for another 10 min after 2 failures in a row (the device plugin of node "
        "whole-2 reports 1 of its 4 nvidia.com/gpu as unhealthy, so 3 can be allocated)"
    )


@pytest.mark.parametrize("symptom", [flap, lambda cluster, name: offer(cluster, name, 0).wait(1200)])
def test_replacing_nodes_for_the_minimum_backs_off_too(symptom):
    cluster = FakeCluster(pool(min_nodes=1))
    for _ in range(2):
        symptom(cluster, next_node(cluster)).wait(130)
    assert (cluster.replicas, [each.code for each in cluster.plan.pools[0].problems]) == ({}, ["BackingOff"])


def test_meanwhile_another_node_group_is_tried():
    sets = [machine_set("first"), machine_set("second", zone="us-east-1b")]
    assert after_two_bad_nodes(pool(node_groups=["first", "second"]), sets=sets).replicas["second"] == 1


def test_nodes_that_were_added_together_count_once():
    cluster = FakeCluster().add(*(pending_pod(name, gpus=4) for name in "xyz")).wait(BOOT)
    for name in list(cluster.machines):
        cluster.join(name)
        lose_one_gpu(cluster, name).wait(20)
    assert cluster.memory.groups["whole"].health_backoff.failures == 1


def test_an_old_node_that_fails_starts_no_backoff():
    assert lose_one_gpu(FakeCluster().running("a"), "a").settle().memory.groups["whole"].health_backoff is None


def test_only_a_node_that_has_run_work_well_ends_it():
    cluster = after_two_bad_nodes(pool(min_nodes=1))
    del cluster.pods["pod"]
    cluster.wait(1300).change(cluster.machines, "whole-3", error=ProviderError("Capacity", "none left"))
    name = next_node(cluster.wait(310))
    assert cluster.wait(7 * DAY).memory.groups["whole"].health_backoff.failures == 2
    cluster.add(pod(node=name, started=cluster.now)).wait(10).pods.clear()
    assert cluster.wait(289).memory.groups["whole"].health_backoff
    assert cluster.wait(1).memory.groups["whole"].health_backoff is None


def test_editing_the_pool_ends_the_wait_and_keeps_the_count():
    cluster = after_two_bad_nodes()
    cluster.pools = [pool(generation=2)]
    assert wait_out_backoff(lose_one_gpu(cluster, next_node(cluster))) == 3600


def disk_filler():
    return FakeCluster().add(pending_pod(owner=TRAINER))


def test_a_workload_that_fills_every_disk_backs_off_and_the_pool_does_not():
    cluster = disk_filler()
    waits = [wait_out_backoff(evict(cluster, next_node(cluster), owner=TRAINER)) for _ in range(5)]
    assert waits == [0, 1200, 3600, 7200, 21_600]
    evict(cluster, next_node(cluster), owner=TRAINER).add(pending_pod("other", gpus=4)).settle()
    assert (cluster.verdict().code, cluster.verdict("other").code) == ("WorkloadBackingOff", "NodeOnItsWay")
    assert cluster.said("BackingOff") == []


@pytest.mark.parametrize("priority", [0, 100])
def test_its_replicas_do_not_multiply_the_node_that_another_pod_gets(priority):
    trainer = {"owner": TRAINER, "gpus": 4, "priority": priority}
    cluster = FakeCluster().add(pending_pod(**trainer))
    for _ in range(2):
        evict(cluster, next_node(cluster), **trainer).wait(605)
    cluster.add(*(pending_pod(name, **trainer) for name in "xyz"), pending_pod("other")).settle()
    assert (cluster.replicas, cluster.verdict("other").code) == ({"whole": 1}, "NodeOnItsWay")


def test_the_minimum_does_not_hand_that_workload_node_after_node_but_other_pods_get_one():
    cluster = FakeCluster(pool(min_nodes=1, max_nodes=1)).add(pending_pod(owner=TRAINER))
    evict(cluster, next_node(cluster), owner=TRAINER).wait(605)
    evict(cluster, next_node(cluster), owner=TRAINER)
    assert list(cluster.wait(1100).machines) == ["whole-2"]
    assert list(cluster.add(pending_pod("other")).wait(5).machines) == ["whole-3"]


def test_evictions_are_remembered_when_the_evicted_pods_are_deleted():
    cluster = disk_filler()
    for _ in range(2):
        evict(cluster, next_node(cluster), owner=TRAINER).settle()
        cluster.pods = {"pod": cluster.pods["pod"]}
    assert "evicted 2 times in a row" in cluster.settle().said("WorkloadBackingOff")[-1]
    assert cluster.wait(900).memory.groups["whole"].health_backoff is None


def test_replicas_that_are_evicted_side_by_side_count_once():
    cluster = FakeCluster().running("a").running("b")
    created = cluster.now
    for name in "ab":
        evict(cluster.wait(30), name, owner=TRAINER, created=created)
    assert cluster.add(pending_pod(owner=TRAINER)).settle().verdict().code == "NodeOnItsWay"


def test_a_workload_in_backoff_still_gets_a_node_that_recovers_and_a_changed_one_starts_afresh():
    cluster = disk_filler()
    for _ in range(2):
        name = next_node(cluster)
        evict(cluster, name, owner=TRAINER).settle()
    assert set_pressure(cluster, name, present=False).settle().verdict().code == "FitsNow"
    set_pressure(cluster, name).add(pending_pod(owner=TRAINER, memory_gib=4))
    assert cluster.wait(130).verdict().code == "NodeOnItsWay"


def test_evictions_are_forgotten_after_a_day():
    cluster = evict(FakeCluster().running("a"), "a", owner=TRAINER)
    assert cluster.wait(DAY - 1).memory.evictions
    assert not cluster.wait(1).memory.evictions


@pytest.mark.parametrize("symptom", [partial(reject, times=1), report_fault, set_pressure])
def test_a_short_idle_timeout_does_not_hide_that_every_new_node_is_unhealthy(symptom):
    cluster, waits = FakeCluster(pool(idle_timeout=20)), []
    for _ in range(4):
        waits.append(wait_out_backoff(cluster.add(pending_pod())))
        name = next_node(cluster)
        del cluster.pods["pod"]
        assert symptom(cluster, name).wait(23).settle().machines == {}
    assert waits == [0, 0, 600 - 3, 3600 - 3]


def test_one_rejection_does_not_count_against_a_node_that_has_run_work():
    cluster = FakeCluster(pool(idle_timeout=20)).add(pending_pod())
    name = next_node(cluster)
    cluster.add(pod(node=name, started=cluster.now)).wait(10).pods.clear()
    assert reject(cluster, name, times=1).wait(30).machines == {}
    assert cluster.memory.groups["whole"].health_backoff is None
