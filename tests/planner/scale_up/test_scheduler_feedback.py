import pytest
from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner, Unschedulable
from tests.builders import GPU_TAINT, NOW, pending_pod, pod
from tests.planner.fake_cluster import FakeCluster


def refused_cluster():
    waiting = pending_pod(owner=Owner("Job", "tune"), unschedulable=Unschedulable(NOW, "too many volumes"))
    cluster = FakeCluster().add(waiting).settle()
    cluster.join("whole-1")
    return cluster


def test_a_pod_that_the_scheduler_refuses_buys_no_more_even_when_recreated():
    cluster = refused_cluster().wait(61)
    assert cluster.said("SchedulerRefused")[0].endswith("the scheduler said: too many volumes")
    cluster.add(replace(cluster.pods.pop("pod"), name="again", uid="again")).wait(1200)
    assert (cluster.replicas, cluster.made, cluster.verdict("again").code) == ({}, 1, "SchedulerRefused")
    assert cluster.add(pending_pod("other", owner=Owner("Job", "other"))).settle().replicas == {"whole": 1}


def test_a_scheduler_that_is_packing_differently_has_refused_nothing():
    cluster = refused_cluster()
    for index in range(3):
        cluster.wait(45).add(pod(f"rival-{index}", node="whole-1"))
    assert cluster.settle().memory.refusals == ()


def test_a_new_node_that_does_not_fit_its_pod_is_not_added_twice():
    cluster = FakeCluster().add(pending_pod(cpu=40)).settle()
    cluster.join("whole-1")
    cluster.add(pod("unforeseen", gpus=0, cpu=20, node="whole-1", owner=Owner("DaemonSet", "agent"))).wait(300)
    assert (cluster.made, cluster.verdict().code) == (1, "SchedulerRefused")


def test_labels_get_longer_than_the_bind_timeout_but_not_for_ever():
    selector = {"node_selector": FrozenMap({"nvidia.com/gpu.product": "NVIDIA-A10G"})}
    cluster = FakeCluster().add(pending_pod(needs=selector)).settle()
    cluster.join("whole-1")
    assert cluster.wait(110).memory.refusals == ()
    assert (cluster.wait(1500).made, cluster.replicas) == (1, {})


def wait_and_bring_up(cluster, seconds):
    """Each machine that is added becomes usable within five minutes."""
    for _ in range(seconds // 300):
        for name in list(cluster.wait(300).machines):
            if name not in cluster.nodes:
                cluster.join(name)
    return cluster


def test_a_refusal_expires_later_each_time():
    cluster, lengths = refused_cluster(), {}
    for _ in range(3 * 24 * 12):
        for refusal in wait_and_bring_up(cluster, 300).memory.refusals:
            lengths[refusal.failures] = refusal.until - refusal.failed_at
        cluster.pods["pod"] = replace(cluster.pods["pod"], uid=str(cluster.now))
    assert list(lengths.values()) == [300, 1200, 7200, 21_600, 86_400, 86_400, 86_400]
    assert cluster.made == 6


def test_replicas_that_are_refused_together_count_as_one_refusal():
    cluster = refused_cluster()
    cluster.add(replace(cluster.pods["pod"], name="twin", uid="twin")).wait(61)
    assert [refusal.failures for refusal in cluster.memory.refusals] == [1]


@pytest.mark.parametrize(("started", "ends"), [(0, True), (NOW + 61, True), (NOW + 10, False)])
def test_a_bind_in_the_group_ends_a_refusal_unless_it_came_before(started, ends):
    cluster = refused_cluster().wait(61)
    cluster.add(replace(cluster.pods["pod"], name="twin", node="whole-1", unschedulable=None, started=started))
    assert cluster.settle().verdict().code == ("FitsNow" if ends else "SchedulerRefused")


def test_the_runs_of_a_cron_job_are_one_workload():
    cluster = FakeCluster()
    for run in range(48):
        name = f"report-{30_000_000 + 30 * run}"
        cluster.pods = {name: pending_pod(name, owner=Owner("Job", name))}
        wait_and_bring_up(cluster, 900).pods.clear()
        wait_and_bring_up(cluster, 900)
    assert 1 < cluster.made <= 5


def test_a_passing_taint_proves_no_refusal():
    cluster = refused_cluster()
    cluster.change(
        cluster.nodes, "whole-1", taints=(GPU_TAINT, Taint("status-taint.cluster-autoscaler.kubernetes.io/a"))
    )
    assert cluster.wait(120).memory.refusals == ()
    cluster.change(cluster.nodes, "whole-1", taints=(GPU_TAINT,))
    assert cluster.wait(59).memory.refusals == ()


def test_churn_among_its_neighbours_does_not_postpone_a_refusal_without_end():
    cluster = refused_cluster()
    for index in range(27):
        cluster.add(pod("rival", uid=str(index), node="whole-1")).wait(45)
    assert [each.cause for each in cluster.settle().memory.refusals] == ["InUse"]


def test_a_node_in_use_refuses_for_itself_and_the_next_one_for_its_group():
    cluster = FakeCluster().add(pending_pod("first")).settle()
    cluster.join("whole-1")
    cluster.add(pod("first", node="whole-1")).wait(600)
    cluster.add(pending_pod(owner=Owner("Job", "tune"), unschedulable=Unschedulable(cluster.now, "volumes"))).wait(61)
    assert (cluster.made, cluster.verdict().code) == (2, "NodeOnItsWay")
    cluster.join("whole-2")
    cluster.add(pod("lands-there", node="whole-2")).wait(1200)
    assert (cluster.made, cluster.verdict().code) == (2, "SchedulerRefused")


def test_a_pod_can_ask_for_a_delay():
    cluster = FakeCluster().add(pending_pod(scale_up_delay=600, created=NOW)).wait(590)
    assert (cluster.made, cluster.verdict().code) == (0, "ScaleUpDelayed")
    assert cluster.wait(20).made == 1
