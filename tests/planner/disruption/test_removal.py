import pytest

from gpu_autoscale.model.actions import MarkMachine, SetTaints, WriteNodeGroup
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import Resized, Stage
from gpu_autoscale.model.pods import DisruptionBudget, Owner
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.snapshot import Unreadable
from gpu_autoscale.model.storage import Storage, Volume, VolumeClaim
from gpu_autoscale.planner.removal.protocol import REMOVAL_WAIT
from gpu_autoscale.planner.removal.recheck import recheck
from tests.builders import GPU_TAINT, NOW, machine, machine_set, pending_pod, pod, pool
from tests.planner.disruption.builders import DAY, IDLE, cpu_pod, idle_node, with_failed_machine
from tests.planner.fake_cluster import FakeCluster


def test_removal_is_taint_intent_mark_wait_lower():
    cluster = idle_node().wait(IDLE - 1)
    assert (cluster.writes, cluster.reports["a"].remove_at) == ([], NOW + IDLE)
    cluster.wait(3)
    assert [type(write) for write in cluster.writes] == [SetTaints, WriteNodeGroup, MarkMachine]
    assert (cluster.replicas, cluster.reports["a"].stage) == ({"whole": 1}, Stage.FENCED)
    cluster.wait(1)
    assert (cluster.replicas, cluster.sets["whole"].removal) == ({}, None)


def test_exactly_the_idle_machines_go():
    cluster = FakeCluster().running("a").running("busy").running("c").add(pod(node="busy"))
    assert list(cluster.wait(DAY).machines) == ["busy"]


def test_a_late_binding_cancels_intent_first():
    cluster = idle_node().wait(IDLE + 1).add(pod(node="a"))
    cluster.writes.clear()
    cluster.wait(DAY)
    assert [type(write) for write in cluster.writes] == [WriteNodeGroup, MarkMachine, SetTaints]
    assert (cluster.nodes["a"].taints, cluster.machines["a"].marked) == ((GPU_TAINT,), False)
    assert cluster.said("RemovalCancelled") == ["scale-down cancelled: GPU pod team/pod is on it"]


@pytest.mark.parametrize("fields", [{}, {"unschedulable": None, "created": NOW + IDLE}])
def test_a_pending_pod_gets_the_tainted_node_back(fields):
    cluster = idle_node().wait(IDLE + 1).add(pending_pod(**fields)).wait(10)
    assert (cluster.has_removal_taint("a"), cluster.replicas, cluster.made) == (False, {"whole": 1}, 0)


def test_a_binding_after_the_decrement_takes_it_back_while_the_controller_is_slow():
    cluster = idle_node()
    cluster.controller_runs = False
    assert cluster.wait(IDLE + 100).replicas == {}
    assert cluster.add(pod(node="a")).settle().replicas == {"whole": 1}
    assert not cluster.machines["a"].marked


def test_one_decrement_however_long_the_machine_lingers():
    cluster = FakeCluster(pool(steer=False)).running("a").running("busy").add(pod(node="busy"))
    cluster.controller_runs = False
    cluster.wait(IDLE + 100).restart()
    cluster.wait(100).change(cluster.machines, "a", deleting=True)
    assert cluster.wait(DAY).replicas == {"whole": 1}


def test_no_scale_up_until_a_scale_down_has_settled():
    cluster = idle_node()
    cluster.controller_runs = False
    assert cluster.wait(IDLE + 4).add(pending_pod()).wait(60).replicas == {}
    assert cluster.verdict().code == "Settling"
    cluster.controller_runs = True
    assert cluster.settle().replicas == {"whole": 1}


def test_a_busy_machine_that_ties_with_the_mark_holds_the_removal():
    cluster = idle_node().running("busy").add(pod(node="busy"))
    cluster.change(cluster.machines, "busy", goes_first=True)
    assert set(cluster.wait(DAY).machines) == {"a", "busy"}
    assert cluster.reports["a"].reason.code == "AnotherMachineCouldGo"


@pytest.mark.parametrize(
    ("machines", "pods", "code"),
    [
        ({}, [], None),
        ({}, [pod(node="a", finished=True), pod(node="a", static=True), pod(node="b")], None),
        ({}, [pod(node="a")], "HeldByPod"),
        ({}, [pod(node="a", deleting=True)], "HeldByPod"),
        ({"b": machine("b", goes_first=True)}, [], "AnotherMachineCouldGo"),
        ({"a": machine("a", node="a")}, [], "Settling"),
        ({"a": machine("a", node="a", marked=True, deleting=True), "c": machine("c")}, [], "Settling"),
        ({"c": machine("c")}, [], "Settling"),
    ],
)
def test_the_recheck_sees_what_the_cache_missed(machines, pods, code):
    cluster = idle_node().running("b").add(pod("work", node="b")).wait(IDLE + 1)
    cluster.now += 2
    [write] = [action for step in cluster.look().steps for action in step.actions if getattr(action, "recheck", None)]
    found = recheck(write, cluster.sets["whole"], list((cluster.machines | machines).values()), pods)
    assert (found and found.code) == code


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"owner": None, "local_data": True, "safe_to_evict": True},
        {"owner": Owner("DaemonSet", "agent"), "safe_to_evict": False},
        {"owner": None, "static": True, "local_data": True},
        {"owner": None, "gpus": 1, "finished": True},
    ],
)
def test_pods_that_do_not_hold_a_node(fields):
    guest = cpu_pod(**fields)
    cluster = idle_node().add(guest).wait(IDLE + 5)
    assert cluster.replicas == {}
    assert ("web" in cluster.pods) == (guest.part_of_node or guest.finished)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"owner": None}, "has no controller"),
        ({"owner": Owner("Job", "etl")}, "belongs to a Job"),
        ({"owner": Owner("StatefulSet", "db")}, "belongs to a StatefulSet"),
        ({"safe_to_evict": False}, "safe-to-evict"),
        ({"local_data": True}, "keeps data on the node"),
        ({"volume_claims": ("data",), "safe_to_evict": True}, "node-local volume disk"),
        ({"labels": {"app": "guarded"}, "namespace": "guarded"}, "PodDisruptionBudget pdb"),
        ({"needs": {"node_selector": FrozenMap({"kubernetes.io/hostname": "a"})}}, "fits on no other node"),
    ],
)
def test_pods_that_hold_a_node(fields, words):
    storage = Storage(
        claims={"team/data": VolumeClaim(namespace="team", name="data", volume="disk")},
        volumes={"disk": Volume(name="disk", node_local=True)},
    )
    budgets = [DisruptionBudget(namespace="guarded", name="pdb", selector=())]
    cluster = idle_node(storage=storage, budgets=budgets).add(cpu_pod(**fields)).wait(2 * IDLE)
    assert (cluster.writes, cluster.reports["a"].idle_since) == ([], NOW)
    assert words in cluster.reports["a"].reason.words(cluster.now)


def test_a_terminating_gpu_pod_is_still_work():
    assert idle_node().add(pod(node="a", deleting=True)).wait(DAY).writes == []


def test_an_unreadable_pod_is_not_taken_for_no_pod():
    assert idle_node(unreadable=[Unreadable(kind="Pod", name="odd", parent="a")]).wait(DAY).writes == []


@pytest.mark.parametrize("field", ["cordoned", "updating"])
def test_the_idle_clock_starts_again_after_a_cordon_or_an_upgrade(field):
    cluster = idle_node().wait(IDLE - 10)
    cluster.change(cluster.nodes, "a", **{field: True})
    cluster.wait(DAY).change(cluster.nodes, "a", **{field: False})
    assert cluster.wait(IDLE - 1).writes == []
    assert cluster.wait(5).replicas == {}


def test_a_hold_ends_by_itself_and_scale_down_disabled_does_not():
    cluster = idle_node().running("b")
    cluster.change(cluster.nodes, "a", hold_until=NOW + 7200)
    cluster.change(cluster.nodes, "b", scale_down_disabled=True)
    assert set(cluster.wait(7199).machines) == {"a", "b"}
    assert set(cluster.wait(5).machines) == {"b"}


def test_a_mistyped_hold_keeps_its_node_and_stops_nothing_else():
    cluster = idle_node().running("b")
    cluster.change(cluster.nodes, "a", hold_until=float("inf"))
    assert (set(cluster.wait(DAY).machines), cluster.reports["a"].reason.code) == ({"a"}, "HoldUnreadable")


def test_the_minimum_keeps_the_cheapest_node():
    priced = pool(node_groups=["dear", "cheap"], min_nodes=1, hourly_prices=FrozenMap(dear=9, cheap=3))
    cluster = FakeCluster(priced, sets=[machine_set("dear"), machine_set("cheap")])
    assert cluster.running("a", "cheap").running("b", "dear").wait(DAY).replicas == {"cheap": 1}
    assert cluster.reports["a"].reason.code == "KeptForMinimum"


@pytest.mark.parametrize("template", [{"platform": "BareMetal"}, {"prepaid": True}])
@pytest.mark.parametrize(("mode", "left"), [(None, {"whole": 1}), (Mode.SCALE, {})])
def test_bare_metal_and_prepaid_pools_scale_down_only_when_told_to(template, mode, left):
    assert idle_node(pool(mode=mode), sets=[machine_set(template=template)]).wait(DAY).replicas == left


@pytest.mark.parametrize("pools", [[], [pool(mode=Mode.ADVISE)], [pool(paused=True)]])
def test_removal_taints_and_marks_are_lifted_when_the_pool_lets_go(pools):
    cluster = idle_node().wait(IDLE + 1)
    cluster.pools = pools
    cluster.wait(DAY)
    assert (cluster.nodes["a"].taints, cluster.machines["a"].marked) == ((GPU_TAINT,), False)
    assert (cluster.sets["whole"].removal, bool(cluster.machines["a"].usable_at)) == (None, bool(pools))


def test_a_purchase_that_nobody_waits_for_any_more_is_cancelled():
    cluster = FakeCluster().add(pending_pod()).wait(10)
    cluster.pods.clear()
    assert cluster.wait(IDLE + 5).replicas == {}
    assert cluster.memory.groups["whole"].backoff is None


def test_a_cancelled_scale_down_says_what_now_keeps_the_node():
    cluster = idle_node().wait(IDLE + 1)
    cluster.change(cluster.nodes, "a", cordoned=True)
    assert cluster.settle().said("RemovalCancelled") == ["scale-down cancelled: someone cordoned it"]


@pytest.mark.parametrize(
    ("policy", "busy_nodes", "waits"),
    [("Random", 1, False), ("Newest", 1, False), ("Oldest", 1, True), ("Newest", 0, False), ("Oldest", 0, False)],
)
def test_the_wait_is_skipped_only_if_the_controller_picks_the_failed_machine_without_its_mark(
    policy, busy_nodes, waits
):
    cluster = with_failed_machine(policy, busy_nodes).settle()
    assert ("failed" in cluster.machines) == waits
    assert "failed" not in cluster.wait(REMOVAL_WAIT).machines


def test_the_wait_is_not_skipped_just_after_a_delete_mark_came_off():
    cluster = with_failed_machine("Random", busy_nodes=1)
    cluster.change(cluster.machines, "busy-0", marked=True)
    assert "failed" in cluster.wait(REMOVAL_WAIT - 1).machines
    assert set(cluster.wait(1).machines) == {"busy-0"}


def test_a_marked_machine_that_outlives_its_scale_down_is_reported():
    cluster = idle_node().running("other").running("busy").add(pod("work", node="busy"), pod("more", node="other"))
    cluster.controller_runs = False
    cluster.wait(IDLE + 10).change(cluster.machines, "other", deleting=True)
    assert cluster.settle().said("MarkedMachineStayed") == [
        "replicas were lowered to remove machine a, but it is still there"
    ]


def test_the_record_of_the_last_resize_survives_the_end_of_a_scale_down():
    assert idle_node().wait(IDLE + 10).sets["whole"].resized == Resized(1, 0, NOW + IDLE + REMOVAL_WAIT)


def test_restoring_replicas_is_recorded_as_our_own_resize():
    cluster = idle_node()
    cluster.controller_runs = False
    cluster.wait(IDLE + 10).add(pod(node="a")).settle()
    assert cluster.sets["whole"].resized == Resized(0, 1, cluster.now)
