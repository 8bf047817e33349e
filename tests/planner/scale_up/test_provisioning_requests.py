import pytest
from msgspec.structs import replace

from gpu_autoscale.model.gangs import ATOMIC_SCALE_UP, CHECK_CAPACITY, PodSet, ProvisioningRequest
from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.nodes import HOSTNAME, ZONE
from gpu_autoscale.model.pods import PodTerm
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.selectors import Requirement
from tests.builders import NOW, node, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

DAY = 86_400


def requested(count=2, kind=ATOMIC_SCALE_UP, template=None, **fields):
    cluster = FakeCluster(pool(idle_timeout=60, **fields), pod_templates=[template or pod("rank", gpus=4)])
    sets = (PodSet("rank", count),)
    request = ProvisioningRequest(
        namespace="team", name="train", uid="train", created=NOW, provisioning_class=kind, pod_sets=sets
    )
    cluster.provisioning_requests["train"] = request
    return cluster


def answers(cluster):
    return {condition.type: condition.status for condition in cluster.provisioning_requests["train"].conditions}


def provisioned():
    cluster = requested().settle()
    cluster.join("whole-1")
    cluster.join("whole-2", gpus=0)
    assert answers(cluster.wait(300)) == {"Accepted": True, "Provisioned": False}
    cluster.join("whole-2")
    assert answers(cluster.settle())["Provisioned"]
    return cluster


def test_a_provisioned_request_keeps_its_nodes_until_it_expires():
    cluster = provisioned()
    assert cluster.wait(599).replicas == {"whole": 2}
    assert (cluster.wait(70).replicas, answers(cluster)["BookingExpired"]) == ({}, True)


def test_a_consumed_request_buys_nothing_more_and_lets_its_nodes_go():
    cluster = provisioned().add(pending_pod("one", gpus=4, provisioning_request="train")).settle()
    cluster.add(pod("one", gpus=4, provisioning_request="train", node="whole-1")).settle()
    cluster.add(pod("two", gpus=4, provisioning_request="train", node="whole-2")).settle().pods.clear()
    cluster.restart()
    assert (cluster.wait(70).replicas, cluster.made) == ({}, 2)


def test_a_request_that_can_never_be_met_fails_and_buys_nothing():
    cluster = requested(count=4, max_nodes=3).settle()
    assert (cluster.replicas, answers(cluster)["Failed"]) == ({}, True)


def test_a_request_for_half_a_million_pods_fails_without_being_placed():
    cluster = requested(count=32 * 16_384, max_nodes=100_000).add(pending_pod()).settle()
    failed = cluster.provisioning_requests["train"].conditions[-1]
    assert (cluster.replicas, failed.type) == ({"whole": 1}, "Failed")
    assert "524,288 pods" in failed.message


def test_check_capacity_only_looks():
    cluster = requested(count=1, kind=CHECK_CAPACITY).settle()
    assert (cluster.replicas, answers(cluster)) == ({}, {"Accepted": True, "Provisioned": False})
    assert answers(cluster.running("a").settle())["Provisioned"]


@pytest.mark.parametrize(
    "fields", [{"template": pod("rank", gpus=0)}, {"template": pod("rank", resource="amd.com/gpu")}, {"kind": "other"}]
)
def test_other_peoples_requests_get_no_answer(fields):
    assert requested(**fields).settle().writes == []


def message(cluster):
    return next(
        each.message for each in cluster.provisioning_requests["train"].conditions if each.type == "Provisioned"
    )


def test_a_request_waits_for_a_busy_pool_and_is_then_provisioned():
    cluster = requested(count=1, max_nodes=1).running("a").add(pod("long", node="a"))
    assert answers(cluster.wait(6 * DAY)) == {"Accepted": True, "Provisioned": False}
    assert message(cluster).startswith("PoolAtMaximum: ")
    cluster.pods.clear()
    assert answers(cluster.settle()) == {"Accepted": True, "Provisioned": True}


def test_a_request_fails_after_seven_days():
    cluster = requested(count=1, max_nodes=1).running("a").add(pod("long", node="a"))
    assert "Failed" not in answers(cluster.wait(7 * DAY - 1))
    assert answers(cluster.wait(2))["Failed"]


def test_a_request_waits_for_a_cap():
    cluster = requested()
    cluster.extra["policy"] = Policy(max_gpus=4)
    assert answers(cluster.wait(DAY)) == {"Accepted": True, "Provisioned": False}
    assert message(cluster).startswith("GpuCapReached: ")


def test_a_request_waits_through_a_stock_out_and_its_message_follows_the_obstacle():
    cluster = requested(count=1, max_nodes=1).running("a").add(pod("long", node="a")).settle()
    cluster.machines, cluster.nodes, cluster.pods = {}, {}, {}
    for _ in range(5):
        for name in cluster.wait(1800).machines:
            cluster.change(cluster.machines, name, error=ProviderError("Capacity", "sold out"))
    assert answers(cluster.wait(10)) == {"Accepted": True, "Provisioned": False}
    assert message(cluster).startswith("BackingOff: ")


def test_the_second_of_two_requests_waits_for_the_first():
    cluster = requested(max_nodes=2)
    cluster.provisioning_requests["first"] = replace(cluster.provisioning_requests["train"], name="first", uid="first")
    cluster.settle()
    assert all(each.true_since("Failed") is None for each in cluster.provisioning_requests.values())


APART = {"anti_affinity": (PodTerm(HOSTNAME, (Requirement("app", "In", ("rank",)),)),)}


@pytest.mark.parametrize(
    ("count", "template", "fails"),
    [
        (2, pod("rank", gpus=4), False),
        (3, pod("rank", gpus=4), True),
        (1, pod("rank", gpus=8), True),
        (8, pod("rank"), False),
        (3, pod("rank", cpu=30), True),
        (3, pod("rank", labels={"app": "rank"}, needs=APART), True),
        (1, pod("rank", volume_claims=("yet-to-be-created",)), False),
    ],
)
def test_only_a_request_that_an_empty_pool_could_not_hold_fails_at_once(count, template, fails):
    cluster = requested(count, template=template, max_nodes=2).running("a").add(pod("long", gpus=4, node="a"))
    assert answers(cluster.settle()).get("Failed", False) is fails


def test_busy_nodes_outside_the_pools_may_yet_hold_a_request():
    cluster = requested(count=2, max_nodes=1).add(pod("long", gpus=4, node="fixed"))
    cluster.nodes["fixed"] = node("fixed")
    assert "Failed" not in answers(cluster.wait(DAY))


def with_nodes(cluster, *nodes):
    cluster.nodes |= {each.name: each for each in nodes}
    return cluster


def change_request(cluster, **fields):
    cluster.provisioning_requests["train"] = replace(cluster.provisioning_requests["train"], **fields)
    return cluster


@pytest.mark.parametrize(("key", "gpus", "nodes"), [(ZONE, 3, 2), (HOSTNAME, 2, 1), (HOSTNAME, 3, 0), ("rack", 3, 0)])
def test_nodes_are_added_only_where_one_domain_can_hold_the_request(key, gpus, nodes):
    cluster = requested(template=pod("rank", gpus=gpus, required_topology=key)).settle()
    assert (cluster.made, answers(cluster).get("Failed", False)) == (nodes, (key, gpus) == (HOSTNAME, 3))


def test_free_gpus_in_two_zones_do_not_provision_a_request_for_one():
    cluster = requested(template=pod("rank", gpus=3, required_topology=ZONE))
    with_nodes(cluster, node("a", zone="us-east-1a"), node("b", zone="us-east-1b")).settle()
    assert (cluster.made, answers(cluster)["Provisioned"]) == (1, False)


def test_a_request_under_an_old_name_starts_afresh():
    old = {"gpus": 4, "provisioning_request": "train", "node": "gone"}
    cluster = requested(count=1).add(pod("failed", finished=True, **old)).add(pod("earlier", created=NOW - 60, **old))
    assert cluster.settle().made == 1


def test_the_older_request_goes_first_whatever_its_name():
    cluster = with_nodes(requested(count=1, max_nodes=0), node("a"))
    cluster.provisioning_requests["a"] = replace(
        cluster.provisioning_requests["train"], name="a", uid="a", created=NOW + 1
    )
    assert answers(cluster.settle())["Provisioned"]


def test_the_parameters_of_a_request():
    assert answers(change_request(requested(kind=CHECK_CAPACITY), no_retry=True).settle())["Failed"]
    assert answers(change_request(requested(kind=CHECK_CAPACITY), processor="other").settle()) == {}
    cluster = change_request(requested(), valid_for=100)
    assert "Failed" not in answers(cluster.wait(99))
    assert answers(cluster.wait(2))["Failed"]


@pytest.mark.parametrize(("grace", "waited", "nodes"), [(30, 35, 0), (30, 45, 1), (3600, 0, 1)])
def test_the_gpus_of_a_terminating_pod_are_supply_until_its_grace_period_is_over(grace, waited, nodes):
    victim = pod("victim", gpus=4, node="a", deleting=True, gone_by=NOW + grace)
    cluster = with_nodes(FakeCluster(), node("a")).add(victim).add(pending_pod(gpus=4)).settle()
    assert cluster.wait(waited).made == nodes
