import pytest

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.gpu_stack import GPU_COUNT, GPU_MEMORY
from gpu_autoscale.model.pods import GpuFraction, Owner
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.planner.disruption.gate import why_never_moved
from tests.builders import node, pending_pod, pod
from tests.planner.fake_cluster import FakeCluster
from tests.planner.fit.fitting import fitter_of, on_new, on_node, shape

HAMI_PLUGIN = pod(
    "plugin",
    gpus=0,
    cpu=0,
    owner=Owner("DaemonSet", "hami-device-plugin"),
    labels={"app.kubernetes.io/component": "hami-device-plugin"},
)


def kai(name="pod", portion=0.5, devices=1, build=pod, **fields):
    return build(name, gpus=0, gpu_fraction=GpuFraction(portion, devices=devices), scheduler="kai-scheduler", **fields)


def hami(name="pod", build=pod, memory=0, **fields):
    requests = FrozenMap({GPU: 1, **({"nvidia.com/gpumem": memory} if memory else {})})
    return build(name, needs={"requests": requests}, scheduler="hami-scheduler", **fields)


@pytest.mark.parametrize(("portion", "pods", "nodes"), [(0.5, 8, 1), (0.5, 9, 2), (0.7, 5, 2), (0.1, 40, 1)])
def test_fractions_are_packed_onto_the_gpus_of_new_nodes(portion, pods, nodes):
    cluster = FakeCluster().add(*(kai(f"pod-{index}", portion, build=pending_pod) for index in range(pods)))
    assert cluster.settle().replicas == {"whole": nodes}


@pytest.mark.parametrize("reservation", [[], [pod("gpu-reservation-node-x", node="node")]])
def test_a_fraction_fits_what_is_left_of_a_shared_gpu(reservation):
    running = [kai("running", node="node", labels={"runai-gpu-group": "a"}), *reservation]
    assert on_node(kai(portion=0.5), node(gpus=1), running) is None
    assert on_node(kai(portion=0.7), node(gpus=1), running) == misfits.NoRoomForFraction(70)
    assert on_node(kai(portion=0.7), node(gpus=2), running) is None


def test_the_labels_say_which_gpus_are_shared():
    apart = [kai(group, node="node", labels={"runai-gpu-group": group}) for group in "ab"]
    assert on_node(kai(portion=0.7), node(gpus=2), apart) == misfits.NoRoomForFraction(70)


def test_the_devices_of_one_pod_are_distinct_gpus():
    assert on_node(kai(portion=0.1, devices=2), node(gpus=1)) == misfits.NoRoomForFraction(10, 2)


def test_a_shared_gpu_is_not_free_for_a_whole_pod_until_its_fractions_are_taken_back():
    fitter = fitter_of()
    new, part = fitter.new_node("new", shape({GPU: 1})), fitter.requirements_of(kai())
    whole = fitter.requirements_of(pod())
    fitter.place(part, new)
    assert fitter.check(whole, new) == misfits.NoRoom(GPU, 1, 0)
    fitter.unplace(part, new)
    assert fitter.check(whole, new) is None


def test_hamis_resources_are_met_only_where_its_device_plugin_runs():
    labels = {GPU_COUNT: "4", GPU_MEMORY: "23028"}
    assert on_new(hami(memory=3000), shape(labels=labels)) == misfits.NoHami("nvidia.com/gpumem")
    assert on_new(hami(memory=3000), shape(labels=labels, daemons=(HAMI_PLUGIN,))) is None
    too_much = on_new(hami(memory=30_000), shape(labels=labels, daemons=(HAMI_PLUGIN,)))
    assert too_much == misfits.GpuTooSmall(30_000, 23_028)


def test_hamis_node_is_full_long_before_its_count_of_gpus_says_so():
    split = node(gpus=10, labels={GPU_COUNT: "1", GPU_MEMORY: "23028"})
    running = [hami("running", memory=11_000, node="node")]
    assert on_node(hami(memory=11_000), split, running) is None
    assert on_node(hami(memory=13_000), split, running).code == "NoRoomForFraction"
    assert on_node(hami(), split, running) == misfits.NoRoomForFraction(100)


def test_hamis_pods_share_the_gpus_of_a_new_node():
    cluster = FakeCluster(daemon_sets=(HAMI_PLUGIN,))
    cluster.add(*(hami(f"pod-{index}", pending_pod, memory=5000) for index in range(17)))
    assert cluster.settle().replicas == {"whole": 2}


def test_kais_stand_in_for_a_fraction_does_not_add_a_second_node():
    labels = {"shared-gpu-pod-name": "pod", "shared-gpu-pod-namespace": "team"}
    stand_in = pending_pod("team-pod", gpus=4, namespace="kai-scale-adjust", labels=labels)
    assert FakeCluster().add(kai(devices=4, build=pending_pod), stand_in).settle().replicas == {"whole": 1}


@pytest.mark.parametrize(
    ("sharing", "moves"),
    [
        ({"gpus": 0, "gpu_fraction": GpuFraction(0.5)}, False),
        ({"gpus": 0, "visible_devices": "nvidia"}, False),
        ({"resource": "mig.das.com/1g.5gb"}, False),
        ({"visible_devices": "nvidia"}, True),  # it requests its GPU too
    ],
)
def test_consolidation_moves_no_pod_whose_gpu_the_scheduler_does_not_count(sharing, moves):
    agreed = pod(node="node", owner=Owner("ReplicaSet", "serve"), safe_to_evict=True, **sharing)
    assert (why_never_moved(agreed) is None) == moves
