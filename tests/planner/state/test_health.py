import pytest

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.health import FailureCause
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.quantities import CPU, GPU
from tests.builders import NOW, node, pending_pod, pod, pool
from tests.planner import unhealthy
from tests.planner.fake_cluster import FakeCluster
from tests.planner.unhealthy import READY_TIMEOUT, flap, offer, problem, reject

SLICE = "nvidia.com/mig-1g.10gb"
SYMPTOMS = {
    "RejectsGpuPods": reject,
    "UnhealthyGpus": unhealthy.lose_one_gpu,
    "GpusFlapping": flap,
    "NodePressure": unhealthy.evict,
    "GpuFault": unhealthy.report_fault,
}


def kept_node(**fields):
    """The node `a`, in a pool that removes nothing."""
    return FakeCluster(pool(mode=Mode.GROW_ONLY)).running("a", **fields).settle()


@pytest.mark.parametrize("code", SYMPTOMS)
def test_each_symptom_is_named_in_an_event_and_leaves_the_stage_alone(code):
    cluster = SYMPTOMS[code](kept_node(), "a")
    assert (problem(cluster, "a"), cluster.reports["a"].stage) == (code, Stage.IDLE)
    assert ("Node", "a", code) in [(e.subject.kind, e.subject.name, e.reason.code) for e in cluster.plan.events]


@pytest.mark.parametrize("code", SYMPTOMS)
def test_a_node_of_a_fixed_fleet_is_named_and_never_written_to(code):
    cluster = FakeCluster()
    cluster.nodes["fixed"] = node("fixed")
    assert problem(SYMPTOMS[code](cluster, "fixed"), "fixed") == code
    assert cluster.wait(READY_TIMEOUT).writes == []


def test_two_rejections_are_not_enough_and_all_of_a_run_are_counted():
    cluster = reject(kept_node(), "a", times=2)
    assert problem(cluster, "a") is None
    assert reject(cluster, "a").settle().said("RejectsGpuPods")[-1] == (
        f"the kubelet of node a has rejected 5 GPU pods in a row: {unhealthy.GPU_LOST}"
    )


def test_rejections_count_even_if_each_failed_pod_is_deleted_at_once():
    cluster = kept_node()
    for _ in range(3):
        reject(cluster, "a", times=1).wait(1).pods.clear()
    assert problem(cluster, "a") == "RejectsGpuPods"


def test_a_pod_that_starts_clears_the_rejections_for_good():
    cluster = reject(kept_node(), "a").wait(5)
    assert problem(cluster.add(pod("bound", node="a")), "a") == "RejectsGpuPods"
    assert problem(cluster.add(pod("bound", node="a", started=cluster.now)), "a") is None
    del cluster.pods["bound"]
    assert problem(cluster, "a") is None


def test_work_that_was_already_running_does_not_clear_them():
    assert problem(reject(kept_node().add(pod(node="a", started=NOW - 5)), "a"), "a") == "RejectsGpuPods"


def test_rejections_are_forgotten_after_an_hour():
    cluster = reject(kept_node(), "a")
    assert cluster.wait(3599).plan.unhealthy_nodes
    assert not cluster.wait(1).plan.unhealthy_nodes
    assert not cluster.memory.health["a"].has_symptoms


def test_rejections_while_the_device_plugin_restarts_do_not_count():
    cluster = reject(kept_node(), "a", times=50, named=GPU).wait(5)
    offer(cluster, "a", 0).wait(30)
    assert problem(offer(cluster, "a", 4), "a") is None


@pytest.mark.parametrize(
    ("labels", "rejected"),
    [
        pytest.param({}, {"cause": FailureCause.OTHER}, id="for a reason of its own"),
        pytest.param({}, {"gpus": 8}, id="more GPUs than the node has"),
        pytest.param({}, {"resource": SLICE}, id="a resource that the node does not offer"),
        pytest.param({f"{GPU}.replicas": "4"}, {"gpus": 2}, id="two shares of a time-sliced GPU"),
        pytest.param({}, {"named": "rdma/hca"}, id="another kind of device"),
        pytest.param({}, {"gpus": 0}, id="no GPU pod"),
        pytest.param({}, {"owner": Owner("DaemonSet", "burn-in")}, id="a DaemonSet's"),
    ],
)
def test_no_tenant_can_condemn_a_node(labels, rejected):
    assert problem(reject(kept_node(labels=labels), "a", times=20, **rejected), "a") is None


def test_pods_that_were_forced_onto_a_full_node_do_not_count_even_once_it_is_empty():
    cluster = kept_node().add(pod("holder", gpus=4, node="a", started=NOW - 5))
    reject(cluster, "a", cause=FailureCause.DEVICES_SHORT, named=GPU).wait(10)
    del cluster.pods["holder"]
    assert problem(cluster, "a") is None


def test_a_kubelet_that_has_no_devices_left_on_an_empty_node_is_at_fault():
    assert problem(reject(kept_node(), "a", cause=FailureCause.DEVICES_SHORT, named=GPU), "a") == "RejectsGpuPods"


def test_a_node_with_no_healthy_gpu_is_named_once_it_cannot_be_a_restart_of_the_device_plugin():
    cluster = offer(kept_node(), "a", 0)
    assert not cluster.wait(599).plan.unhealthy_nodes
    assert cluster.wait(1).said("UnhealthyGpus")[-1] == (
        "the device plugin of node a reports 4 of its 4 nvidia.com/gpu as unhealthy, so none can be allocated"
    )


@pytest.mark.parametrize(("labels", "code"), [({}, None), ({f"{SLICE}.count": "7"}, "UnhealthyGpus")])
def test_a_withdrawn_resource_is_no_unhealthy_gpu(labels, code):
    cluster = kept_node(labels=labels)
    cluster.change(cluster.nodes, "a", capacity={**cluster.nodes["a"].capacity, SLICE: 7})
    assert problem(cluster, "a") == code


def test_flapping_takes_three_losses_and_ends_by_itself():
    cluster = flap(kept_node(), "a", times=2)
    assert problem(cluster, "a") is None
    assert problem(flap(cluster, "a", times=1), "a") == "GpusFlapping"
    assert not cluster.wait(2 * READY_TIMEOUT).plan.unhealthy_nodes


@pytest.mark.parametrize("state", [{"updating": True}, {"cordoned": True}])
def test_gpus_may_come_and_go_during_maintenance(state):
    cluster = flap(kept_node(**state), "a", times=5)
    cluster.change(cluster.nodes, "a", updating=False, cordoned=False)
    assert problem(cluster, "a") is None


def test_a_node_that_is_sliced_anew_again_and_again_is_not_flapping():
    cluster = kept_node()
    for slices in (28, 16, 12, 8, 4):
        offer(cluster, "a", slices, capacity=slices).wait(10)
    assert problem(cluster, "a") is None


def test_of_thousands_of_rejected_pods_only_the_latest_are_read():
    cluster = reject(kept_node(), "a", times=2000).wait(10).add(pod(node="a", started=NOW + 5))
    assert problem(cluster, "a") is None
    assert "rejected 3 GPU pods" in reject(cluster, "a").settle().said("RejectsGpuPods")[-1]
    assert "rejected 100 GPU pods" in cluster.said("RejectsGpuPods")[0]


def test_pressure_that_evicts_nothing_counts_only_if_it_lasts():
    cluster = unhealthy.set_pressure(kept_node(), "a")
    assert not cluster.wait(599).plan.unhealthy_nodes
    assert cluster.wait(1).said("NodePressure")[-1] == "node a is short of disk space (DiskPressure)"
    assert problem(unhealthy.set_pressure(cluster, "a", present=False), "a") is None


def test_a_machine_that_is_still_starting_has_no_health():
    cluster = FakeCluster().add(pending_pod()).settle()
    cluster.join("whole-1", gpus=0)
    assert problem(unhealthy.report_fault(cluster, "whole-1"), "whole-1") is None
    assert cluster.replicas == {"whole": 1}


@pytest.mark.parametrize("code", ["RejectsGpuPods", "GpusFlapping", "NodePressure", "GpuFault"])
def test_a_waiting_pod_gets_another_node(code):
    cluster = SYMPTOMS[code](kept_node(), "a").add(pending_pod()).settle()
    assert (cluster.replicas, cluster.verdict().code) == ({"whole": 2}, "NodeOnItsWay")


@pytest.mark.parametrize(("gpus", "replicas"), [(3, 1), (4, 2)])
def test_a_new_node_with_an_unhealthy_gpu_serves_what_it_can_and_proves_no_refusal(gpus, replicas):
    cluster = FakeCluster().add(pending_pod(gpus=gpus)).wait(300)
    cluster.join("whole-1")
    assert unhealthy.lose_one_gpu(cluster, "whole-1").settle().replicas == {"whole": replicas}
    assert cluster.wait(300).memory.refusals == ()


def test_an_unhealthy_node_teaches_no_shape():
    cluster = FakeCluster(pool(mode=Mode.GROW_ONLY)).running("a", cpu=3)
    assert unhealthy.report_fault(cluster, "a").settle().memory.groups["whole"].learned is None
    cluster.change(cluster.nodes, "a", gpu_fault=None)
    assert cluster.settle().memory.groups["whole"].learned.allocatable[CPU] == 3000


def test_one_share_in_each_of_two_containers_is_a_fair_request():
    fair = {"gpus": 2, "needs": {"per_container": FrozenMap({GPU: 1})}}
    assert problem(reject(kept_node(labels={f"{GPU}.replicas": "4"}), "a", **fair), "a") == "RejectsGpuPods"
