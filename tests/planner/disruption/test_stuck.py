"""Failed machines that are hard to remove."""

import pytest

from gpu_autoscale.model.machines import ProviderError
from tests.builders import machine, machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

SOLD_OUT = ProviderError("Capacity", "sold out")


def beside_a_busy_machine(**group):
    cluster = FakeCluster(pool(), sets=[machine_set(**group)]).running("busy")
    return cluster.add(pod("work", node="busy", gpus=4), pending_pod()).wait(5)


def remake_every_two_seconds(cluster, times):
    for _ in range(times):
        cluster.machines = {"busy": cluster.machines["busy"]}
        cluster.reconcile()
        cluster.wait(2)
    return cluster


def stuck_because(cluster):
    return [each.because.code for each in cluster.plan.pools[0].problems if each.code == "FailedMachinesStay"]


@pytest.mark.parametrize("policy", ["Random", "Newest"])
def test_a_quick_health_check_is_outrun_where_the_new_machine_goes_first_anyway(policy):
    cluster = remake_every_two_seconds(beside_a_busy_machine(delete_policy=policy), 10)
    assert (cluster.replicas, cluster.made, stuck_because(cluster)) == ({"whole": 1}, 2, [])


def test_under_newest_a_failed_machine_that_is_not_the_newest_waits_until_its_mark_is_seen():
    cluster = beside_a_busy_machine(delete_policy="Newest")
    cluster.machines["newer"] = machine("newer", created=cluster.now, usable_at=cluster.now)
    cluster.change(cluster.sets, "whole", replicas=3)
    cluster.join("newer")
    cluster.add(pod("more", node="newer", gpus=4)).change(cluster.machines, "whole-1", error=SOLD_OUT)
    assert cluster.wait(2).replicas == {"whole": 3}
    assert list(cluster.wait(2).machines) == ["busy", "newer"]


@pytest.mark.parametrize("group", [{"delete_policy": "Oldest"}, {"kind": "MachineDeployment"}], ids=str)
def test_elsewhere_the_busy_machine_is_not_put_at_risk_and_the_pool_says_so(group):
    cluster = remake_every_two_seconds(beside_a_busy_machine(**group), 3)
    assert stuck_because(cluster) == []
    remake_every_two_seconds(cluster, 200).restart()  # for longer than the backoff
    assert (cluster.replicas, stuck_because(cluster.settle())) == ({"whole": 2}, ["RemadeTooFast"])
    assert cluster.wait(4).said("ScaledDown") and stuck_because(cluster) == []


def test_a_pool_says_when_a_busy_node_pool_keeps_a_failed_machine():
    cluster = beside_a_busy_machine(kind="NodePool")
    cluster.change(cluster.machines, "whole-1", error=SOLD_OUT)
    assert stuck_because(cluster.wait(59)) == []
    assert cluster.wait(2).said("FailedMachinesStay")[0].endswith("only to zero, and busy has to stay")
