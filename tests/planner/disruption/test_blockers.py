import pytest

from gpu_autoscale.model.pods import DisruptionBudget
from gpu_autoscale.model.snapshot import Unreadable
from gpu_autoscale.model.storage import Storage, Volume, VolumeClaim
from gpu_autoscale.planner.disruption.room import LOOK_AGAIN_EVERY
from tests.builders import NOW, node, pending_pod, pod
from tests.planner.disruption.builders import IDLE, cpu_pod, idle_node


@pytest.mark.parametrize(("pods", "replicas"), [(2, {}), (3, {"whole": 1})])
def test_a_budget_must_allow_all_of_its_pods_on_the_node_to_go(pods, replicas):
    budgets = [DisruptionBudget(namespace="team", name="pdb", selector=(), disruptions_allowed=2)]
    cluster = idle_node(budgets=budgets).add(*(cpu_pod(f"web-{number}") for number in range(pods)))
    assert cluster.wait(IDLE + 5).replicas == replicas


def test_a_network_volume_does_not_keep_a_node():
    storage = Storage(
        claims={"team/data": VolumeClaim(namespace="team", name="data", volume="disk")},
        volumes={"disk": Volume(name="disk")},
    )
    assert idle_node(storage=storage).add(cpu_pod(volume_claims=("data",))).wait(IDLE + 5).replicas == {}


def test_an_unreadable_pod_keeps_only_its_own_node():
    assert idle_node(unreadable=[Unreadable(kind="Pod", name="odd", parent="worker")]).wait(IDLE + 5).replicas == {}


def test_every_pod_must_fit_elsewhere_and_room_is_looked_for_again():
    cluster = idle_node().add(cpu_pod("first", cpu=30), cpu_pod("second", cpu=30)).settle()
    assert cluster.reports["a"].reason.words(NOW) == "pod team/second fits on no other node"
    assert cluster.plan.wake_at == NOW + LOOK_AGAIN_EVERY


def test_a_node_that_stays_does_not_use_up_the_room_that_another_needs():
    cluster = idle_node().running("b")
    cluster.add(cpu_pod("first", cpu=30), cpu_pod("second", cpu=30), cpu_pod("third", cpu=30, node="b"))
    assert list(cluster.wait(IDLE + 5).machines) == ["a"]


def test_room_is_looked_for_on_every_node():
    cluster = idle_node().add(cpu_pod(cpu=30), cpu_pod("resident", cpu=30, node="worker"))
    cluster.nodes["empty"] = node("empty", gpus=0)
    assert cluster.wait(IDLE + 5).replicas == {}


def test_room_that_a_pending_pod_is_counted_on_is_not_offered_to_an_evicted_pod():
    cluster = idle_node().running("busy").add(pod("work", node="busy"), cpu_pod(cpu=30))
    del cluster.nodes["worker"]
    assert cluster.settle().reports["a"].reason is None
    assert cluster.add(pending_pod(cpu=30)).settle().reports["a"].reason.cause == "NowhereElse"
