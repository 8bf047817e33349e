import pytest

from gpu_autoscale.model.actions import Evict
from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.pods import DisruptionBudget, NodeTerm, Owner
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.snapshot import Unreadable
from gpu_autoscale.model.storage import Storage, Volume, VolumeClaim
from gpu_autoscale.planner.disruption.room import LOOK_AGAIN_EVERY
from tests.builders import NOW, node, pending_pod, pod
from tests.planner.disruption.builders import IDLE, cpu_pod, idle_node
from tests.planner.fake_cluster import FakeCluster


def budget(allowed, name="pdb"):
    return DisruptionBudget(namespace="team", name=name, selector=(), disruptions_allowed=allowed)


class BudgetCluster(FakeCluster):
    """Each eviction uses up one of the budget's disruptions, as on the API server."""

    def apply(self, action):
        if isinstance(action, Evict):
            [pdb] = self.extra["budgets"]
            assert pdb.disruptions_allowed > 0
            self.extra["budgets"] = [budget(pdb.disruptions_allowed - 1)]
        return super().apply(action)


def under_one_budget():
    cluster = BudgetCluster(budgets=[budget(1)]).running("a").running("b")
    cluster.nodes["worker"] = node("worker", gpus=0)
    return cluster.add(cpu_pod("one"), cpu_pod("two"), cpu_pod("three", node="b")).wait(IDLE + 5)


def test_a_budgets_pods_are_evicted_in_turn_over_all_nodes():
    cluster = under_one_budget()
    for left in (2, 1):
        assert len(cluster.wait(120).pods) == left and cluster.has_removal_taint("b")
        cluster.extra["budgets"] = [budget(1)]
    assert cluster.wait(30).replicas == {}


def test_a_budget_that_never_recovers_gets_its_node_back_and_becomes_a_problem():
    cluster = under_one_budget().wait(1205)
    assert not cluster.has_removal_taint("a") and not cluster.said("ScaleDownBlocked")
    assert "is protected by PodDisruptionBudget pdb" in cluster.wait(1205).said("ScaleDownBlocked")[0]


def held_by(cluster):
    reason = cluster.wait(IDLE + 5).reports["a"].reason if cluster.wait(IDLE + 5).machines else None
    return reason and getattr(reason, "cause", reason.code)


def test_a_pod_under_two_budgets_cannot_be_evicted():
    assert held_by(idle_node(budgets=[budget(1), budget(1, "other")]).add(cpu_pod())) == "SeveralBudgets"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"owner": Owner("ReplicationController", "web")}, None),
        ({"owner": Owner("StatefulSet", "web")}, "NotReplicated"),
        ({"owner": Owner("NodeAgent", "web"), "as_daemon": True}, None),
        ({"owner": Owner("Job", "web"), "safe_to_evict": True}, "JobRetries"),
        ({"pinned": True}, "Pinned"),
        ({"may_use_gpus_unseen": True}, "MayUseGpu"),
        ({"may_use_gpus_unseen": True, "safe_to_evict": True}, None),
        ({"may_use_gpus_unseen": True, "namespace": "openshift-logging"}, None),
        ({"may_use_gpus_unseen": True, "namespace": "nvidia-gpu-operator"}, None),
        ({"may_use_gpus_unseen": True, "owner": Owner("DaemonSet", "csi")}, None),
        ({"owner": Owner("DaemonSet", "encoder"), "gpus": 1, "safe_to_evict": False}, "NotSafeToEvict"),
        ({"owner": Owner("DaemonSet", "encoder"), "gpus": 1}, None),
        ({"owner": Owner("DaemonSet", "logs"), "safe_to_evict": False}, None),
    ],
)
def test_which_pods_hold_an_idle_node(fields, cause):
    jobs = [JobRetries(namespace="team", name="web", evictions_allowed=0, limited_by="backoffLimit")]
    assert held_by(idle_node(jobs=jobs).add(cpu_pod(**fields))) == cause


@pytest.mark.parametrize(
    ("key", "value", "volume", "claim", "cause"),
    [
        ("topology.topolvm.io/node", "a", {}, {}, "HeldByVolume"),
        ("topology.kubernetes.io/zone", "us-east-1a", {}, {}, "HeldByVolume"),  # a `local` volume, however it is pinned
        ("kubernetes.io/hostname", "worker", {}, {}, None),
        ("kubernetes.io/hostname", "a", {"bound": False}, {}, None),
        ("kubernetes.io/hostname", "a", {}, {"ephemeral": True}, None),
        ("kubernetes.io/hostname", "a", {}, {"safe_to_lose": True}, None),
    ],
)
def test_a_bound_volume_on_its_disks_holds_a_node_that_no_pod_mounts_it_on(key, value, volume, claim, cause):
    affinity = (NodeTerm((Requirement(key, "In", (value,)),)),)
    fields = {"node_affinity": affinity, "node_local": True, "bound": True, "reserved_for": "team/home", **volume}
    storage = Storage(
        claims={"team/home": VolumeClaim(namespace="team", name="home", volume="disk", **claim)},
        volumes={"disk": Volume(name="disk", **fields)},
    )
    assert held_by(idle_node(storage=storage)) == cause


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
