import pytest

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.nodes import HOSTNAME, REMOVAL_TAINT, ZONE, Taint
from gpu_autoscale.model.pods import HostPort, NodeTerm, Owner, Toleration
from gpu_autoscale.model.quantities import CPU, GPU
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.model.selectors import Requirement
from tests.builders import GPU_TAINT, NOW, machine_set, node, pod
from tests.planner.fit.fitting import fitter_of, on_new, on_node, shape

SLICE, PRODUCT, MIG_CONFIG = "nvidia.com/mig-1g.5gb", "nvidia.com/gpu.product", "nvidia.com/mig.config"
SHIPPER = pod("shipper", gpus=0, cpu=0.8, owner=Owner("DaemonSet", "shipper"), needs={"host_ports": (HostPort(80),)})


def selecting(labels, **fields):
    return pod(needs={"node_selector": FrozenMap(labels)}, **fields)


def requiring(*requirements):
    return pod(needs={"node_affinity": (NodeTerm(requirements),)})


@pytest.mark.parametrize(
    ("pending", "words"),
    [
        (pod(gpus=8, cpu=99), "it needs 8 GPUs on one node, and the node has 4"),
        (pod(resource=SLICE), f"it needs 1 {SLICE}, and the node offers only {GPU}"),
        (pod(cpu=8.5), "it needs 8.5 CPUs, and the node has 7.2 free"),
        (pod(memory_gib=33), "it needs 33 GiB of memory, and the node has 30 GiB free"),
        (
            pod(memory_gib=30.001),
            "it needs 30 GiB of memory, and the node has slightly less free after its DaemonSets, "
            "of which team/shipper takes 2 GiB of memory",
        ),
        (pod(needs={"tolerations": ()}), f"it does not tolerate the taint {GPU}=present:NoSchedule"),
        (selecting({ZONE: "b"}), f"it needs {ZONE} to be b, and the node's is us-east-1a"),
        (requiring(Requirement("mem", "Gt", ("9",))), "it needs mem to be above 9, and the node has no such label"),
        (requiring(), "its node affinity is empty, which selects no node"),
        (pod(needs={"host_ports": (HostPort(80),)}), "it needs host port 80/TCP, which another pod on the node has"),
    ],
)
def test_a_misfit_is_told_with_its_numbers(pending, words):
    assert on_new(pending, shape(daemons=(SHIPPER,))).words(NOW) == words


def test_a_pod_may_take_all_that_the_daemons_leave():
    assert on_new(pod(gpus=4, cpu=7.2, memory_gib=30), shape(daemons=(SHIPPER,))) is None


def test_placing_and_unplacing_keep_the_totals_and_leave_other_nodes_alone():
    fitter, four = fitter_of(), shape()
    requirements = fitter.requirements_of(pod(gpus=3, needs={"host_ports": (HostPort(80),)}))
    simulated, other = fitter.new_node("one", four), fitter.new_node("two", four)
    fitter.place(requirements, simulated)
    assert (simulated.gpus_free, simulated.free[CPU], simulated.labels[HOSTNAME]) == (1, 7000, "one")
    assert fitter.check(requirements, simulated) == misfits.NoRoom(GPU, 3, 1)
    assert fitter.check(requirements, other) is None
    fitter.unplace(requirements, simulated)
    assert (simulated.free, simulated.gpus_free, fitter.check(requirements, simulated)) == (other.free, 4, None)


def test_cordons_and_unready_nodes_keep_pods_off_but_our_fence_does_not():
    assert on_node(pod(), node(cordoned=True)) == misfits.NodeCordoned()
    assert on_node(pod(), node(ready=False)).taint.key == "node.kubernetes.io/not-ready"
    assert on_node(pod(needs={"tolerations": (Toleration(operator="Exists"),)}), node(cordoned=True)) is None
    assert on_node(pod(), node(taints=(REMOVAL_TAINT,))) is None


def test_a_validator_does_not_use_up_a_gpu():
    validator = pod("validator", node="node", validates_gpus=True)
    assert on_node(pod(gpus=4), node(), [validator]) is None
    assert on_node(pod(gpus=4), node(), [pod("work", node="node")]) == misfits.NoRoom(GPU, 4, 3)


def test_a_node_that_is_coming_up_takes_whatever_its_shape_would():
    starting = node(gpus=0, cpu=6, ready=False, cordoned=True, taints=(GPU_TAINT, Taint("example.com/starting")))
    pending = selecting({PRODUCT: "A10G"}, gpus=4, cpu=8)
    assert on_node(pending, starting, expected=shape(labels={PRODUCT: "A10G"})) is None


def test_whole_gpus_that_show_before_partitioning_do_not_count():
    assert on_node(pod(), node(gpus=8), expected=shape({SLICE: 56})) == misfits.NoSuchResource(GPU, 1, (SLICE,))


@pytest.mark.parametrize("running", [[], [pod("shipper-x", gpus=0, cpu=0.8, owner=SHIPPER.owner, node="node")]])
def test_a_daemon_is_taken_off_once_whether_or_not_it_has_started(running):
    starting = node(gpus=0, cpu=8)
    fitter = fitter_of([starting], running, {starting.name: shape(daemons=(SHIPPER,))})
    assert fitter.existing_node(starting).free[CPU] == 7200


def test_pods_are_of_one_kind_whatever_their_names_and_labels():
    fitter = fitter_of()
    kinds = [
        fitter.requirements_of(each).kind
        for each in (pod("a", labels={"x": "1"}), pod("b", namespace="other"), pod(cpu=2))
    ]
    assert kinds[0] == kinds[1] != kinds[2]


def test_whole_gpus_are_not_found_among_mixed_slices():
    misfit = on_new(pod(gpus=2), shape({SLICE: 56}, mig_profiles=("1g.5gb",)))
    assert misfit.words(NOW) == "it needs 2 whole GPUs, and the node has only MIG slices (1g.5gb)"


SINGLE = {
    MIG_CONFIG: "all-1g.5gb",
    PRODUCT: "A100-MIG-1g.5gb",
    "nvidia.com/mig.capable": "true",
    "kubernetes.io/os": "linux",
    "purpose": "serving",
    "team": "ml",
}


@pytest.mark.parametrize(
    ("gpus", "selected", "wakes"),
    [
        (1, [], True),
        (2, [], False),
        (2, [MIG_CONFIG], True),
        (2, [PRODUCT], True),
        (2, ["purpose"], True),
        (2, ["team", "kubernetes.io/os", "nvidia.com/mig.capable", ZONE], False),
    ],
)
def test_several_slices_that_pass_for_gpus_scale_up_only_for_a_pod_that_selects_them(gpus, selected, wakes):
    sliced = shape({GPU: 56}, SINGLE, slices_as_gpus=True, mig_profiles=("1g.5gb",))
    pending = selecting({key: sliced.labels[key] for key in selected}, gpus=gpus)
    misfit = on_new(pending, sliced, node_groups=[machine_set(labels={"team": "ml"}), machine_set("m", labels=SINGLE)])
    assert misfit == (None if wakes else misfits.OnlySlices(2, ("1g.5gb",), selectable=True))


def test_shared_gpus_that_fail_large_requests_are_judged_container_by_container():
    strict = shape(shared=True, one_per_container=True)
    assert on_new(pod(gpus=2), strict) == misfits.OneSharePerContainer(GPU, 2)
    assert on_new(pod(gpus=2, needs={"per_container": FrozenMap({GPU: 1})}), strict) == misfits.OnlyShares(2)


def test_several_shares_scale_up_only_for_a_pod_that_selects_them():
    labels = {"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    shared = shape({GPU: 8}, labels, shared=True)
    assert on_new(pod(gpus=1), shared) is None
    assert on_new(pod(gpus=4), shared) == misfits.OnlyShares(4)
    assert on_new(selecting(labels, gpus=4), shared) is None
