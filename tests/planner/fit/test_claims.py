import pytest

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import AllocatedDevice, Device, DeviceChoice, DeviceClaim, DeviceClass, Devices
from gpu_autoscale.model.pods import DeviceClaimRef, NodeTerm
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.shapes import ShapeOverride
from gpu_autoscale.planner.fit.budget import WorkloadBudget
from gpu_autoscale.planner.fit.device_selectors import passes
from tests.builders import NOW, node, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster
from tests.planner.fit.fitting import fitter_of, on_new, on_node, shape

NVIDIA, NIC, FPGA = "gpu.nvidia.com", "dra.net", "fpga.example.com"
ATTRIBUTES, CAPACITY = f"device.attributes['{NVIDIA}']", f"device.capacity['{NVIDIA}']"
ON_NODE = (NodeTerm(fields=(Requirement("metadata.name", "In", ("node",)),)),)


def gpu(name="", model="A100", memory="40Gi"):
    attributes = FrozenMap({"productName": model, "cudaComputeCapability": "8.0.0", "index": 1, "mig": False})
    return Device(driver=NVIDIA, name=name, attributes=attributes, capacity=FrozenMap({"memory": memory}))


def choice(count=1, *selectors, of=NVIDIA):
    return DeviceChoice(device_class=of, count=count, selectors=selectors)


def claim(*requests, **fields):
    requests = tuple(each if isinstance(each, tuple) else (each,) for each in requests)
    return DeviceClaim(namespace="team", name="gpu", requests=requests, **fields)


def devices(requested=None, published=(), extended=""):
    """`requested` is both a claim and a template."""
    classes = {name: DeviceClass(name=name, selectors=(f"device.driver == '{name}'",)) for name in (NIC, FPGA)}
    selector = f"device.driver == '{NVIDIA}'"
    classes[NVIDIA] = DeviceClass(name=NVIDIA, selectors=(selector,), extended_resource=extended)
    named = {"team/gpu": requested} if requested else {}
    return Devices(classes=classes, claims=named, templates=named, by_node={"node": published} if published else {})


def pod_with_claim(name="pod", shared=False, build=pod, **fields):
    reference = DeviceClaimRef(claim="gpu") if shared else DeviceClaimRef(template="gpu")
    return build(name, gpus=0, device_claims=(reference,), **fields)


def allocated(driver, *names, **fields):
    return claim(allocation=tuple(AllocatedDevice(driver, "", name) for name in names), **fields)


@pytest.mark.parametrize(
    ("requested", "pending", "bound"),
    [
        (claim(choice(2), choice(of=NIC)), 2, 2),
        (claim((choice(4), choice(2))), 2, 2),
        (claim(choice(None)), 1, 1),
        (claim(choice(of=NIC)), 0, 0),
        (claim(choice(of=FPGA)), 0, 1),
        (allocated(NVIDIA, "a", "b"), 2, 2),
        (allocated(NIC, "a"), 0, 0),
        (allocated("compute-domain.nvidia.com", "a"), 0, 0),
        (allocated(FPGA, "a"), 1, 1),
        (None, 1, 1),
    ],
)
def test_claims_count_as_gpus_and_in_doubt_a_bound_pod_is_work(requested, pending, bound):
    fitter = fitter_of(devices=devices(requested))
    assert (fitter.gpus_of(pod_with_claim(shared=True)), fitter.gpus_of(pod_with_claim(shared=True, node="n"))) == (
        pending,
        bound,
    )


def test_a_driver_that_a_pool_declares_is_an_accelerator():
    declaring = pool(node=ShapeOverride(devices=(Device(driver=FPGA),)))
    assert fitter_of(devices=devices(claim(choice(of=FPGA))), pools=[declaring]).gpus_of(pod_with_claim()) == 1


@pytest.mark.parametrize(
    ("requested", "words"),
    [
        (None, "its ResourceClaimTemplate gpu does not exist"),
        (claim(choice(of="typo")), "its DeviceClass typo does not exist"),
        (claim(choice(3)), "it needs 3 devices on one node, and the node has 2"),
        (
            claim(choice(1, f"{ATTRIBUTES}.productName == 'T4'")),
            f"it claims 1 device of class {NVIDIA}, and the node has none that match",
        ),
    ],
)
def test_claims_that_a_shape_cannot_meet(requested, words):
    assert on_new(pod_with_claim(), shape({}, devices=(gpu(), gpu())), devices=devices(requested)).words(NOW) == words


def test_a_request_for_any_device_leaves_a_selective_one_its_device():
    requested = devices(claim(choice(), choice(1, f"{ATTRIBUTES}.productName == 'H100'")))
    assert on_new(pod_with_claim(), shape({}, devices=(gpu(model="H100"), gpu())), devices=requested) is None


@pytest.mark.parametrize(
    ("request_", "left"), [((choice(3), choice(1)), 1), ((choice(5), choice(1)), 3), (choice(None), 0)]
)
def test_placing_takes_the_best_alternative_and_unplacing_gives_it_back(request_, left):
    fitter = fitter_of(devices=devices(claim(request_)))
    requirements, simulated = (
        fitter.requirements_of(pod_with_claim()),
        fitter.new_node("new", shape({}, devices=(gpu(),) * 4)),
    )
    fitter.place(requirements, simulated)
    assert (simulated.gpus, simulated.gpus_free, simulated.free["devices"]) == (4, left, left)
    fitter.unplace(requirements, simulated)
    assert simulated.gpus_free == 4


def test_pods_that_share_a_claim_share_its_node_and_its_device():
    pods = [pod_with_claim(name, shared=True) for name in "ab"]
    fitter, single = fitter_of(pods=pods, devices=devices(claim(choice()))), shape({}, devices=(gpu(),))
    (first, second), simulated, other = (
        map(fitter.requirements_of, pods),
        fitter.new_node("a", single),
        fitter.new_node("b", single),
    )
    fitter.place(first, simulated)
    assert (fitter.check(second, simulated), fitter.check(second, other)) == (None, misfits.ClaimElsewhere("gpu"))
    fitter.place(second, simulated)
    fitter.unplace(first, simulated)
    assert simulated.gpus_free == 0
    fitter.unplace(second, simulated)
    assert (simulated.gpus_free, fitter.check(second, other)) == (1, None)


def test_an_allocated_claim_pins_its_pods_and_uses_up_its_device():
    held, here = devices(allocated(NVIDIA, "a", node_affinity=ON_NODE), (gpu("a"),)), node(gpus=0)
    assert on_node(pod_with_claim(shared=True), here, devices=held) is None
    assert on_new(pod_with_claim(shared=True), shape({}, devices=(gpu(),)), devices=held) == misfits.ClaimElsewhere(
        "gpu"
    )
    assert fitter_of([here], devices=held).existing_node(here).gpus_free == 0


def test_a_limit_is_met_by_devices_where_a_class_stands_for_the_resource():
    two, pending = shape({}, devices=(gpu(), gpu())), pod(gpus=2, resource="example.com/gpu")
    backed = devices(extended="example.com/gpu")
    assert fitter_of(devices=backed).gpus_of(pending) == 2
    assert on_new(pending, two, devices=backed) is None
    assert on_new(pending, shape({"example.com/gpu": 2}), devices=backed) is None
    assert on_new(pending, shape({}, devices=(gpu(),)), devices=backed) == misfits.TooWide("devices", 2, 1)
    assert on_new(pending, two, devices=devices()).code == "NoSuchResource"


def test_a_selector_that_cannot_be_evaluated_passes_as_a_guess():
    selector, known = f"{ATTRIBUTES}.unheardOf == 1", shape({}, devices=(gpu(),))
    fitter = fitter_of(devices=devices(claim(choice(1, selector))))
    requirements = fitter.requirements_of(pod_with_claim())
    assert fitter.check(requirements, fitter.new_node("new", known)) is None
    assert fitter.is_guess(requirements, known) == misfits.SelectorNotEvaluated(selector)


def test_devices_are_presumed_before_a_node_has_been_seen():
    unseen, requested = shape(fingerprint="f"), devices(claim(choice()))
    fitter = fitter_of(devices=requested)
    assert on_new(pod_with_claim(), unseen, devices=requested) is None
    assert fitter.is_guess(fitter.requirements_of(pod_with_claim()), unseen) == misfits.DevicesPresumed(NVIDIA)
    assert fitter.new_node("new", unseen).gpus == 4


def test_a_pool_whose_node_showed_no_devices_is_not_woken_for_a_claim():
    cluster = FakeCluster(devices=devices(claim(choice()))).running("a").wait(700)
    assert cluster.replicas == {} and cluster.add(pod_with_claim(build=pending_pod)).settle().replicas == {}
    assert [each.reason for each in cluster.verdict().rejections] == [misfits.NoDevicesKnown(NVIDIA)]


@pytest.mark.parametrize(("declared", "shared", "added"), [(2, False, 3), (0, False, 1), (1, True, 1)])
def test_a_plan_scales_up_for_claims(declared, shared, added):
    cluster = FakeCluster(pool(node=ShapeOverride(devices=(gpu(),) * declared)), devices=devices(claim(choice())))
    cluster.add(*(pod_with_claim(f"pod-{index}", shared, pending_pod) for index in range(6)))
    assert cluster.settle().replicas == {"whole": added}
    assert not shared or all(verdict.node for verdict in cluster.plan.verdicts.values())


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ('device.driver == "gpu.amd.com"', False),
        (f"{ATTRIBUTES}.productName.lowerAscii().matches('^.*a100.*$')", True),
        (f"{ATTRIBUTES}['index'] > 1 || {ATTRIBUTES}.mig", False),
        (f"{CAPACITY}.memory.compareTo(quantity('40960Mi')) == 0", True),
        (f"{CAPACITY}.memory.sub(quantity('1Gi')).isLessThan(quantity('39Gi'))", False),
        (f"{CAPACITY}.memory.add(1).asInteger() == 42949672961 && isQuantity('1k') && !isQuantity('k')", True),
        (f"{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver('8.0.0-rc.1'))", True),
        (f"{ATTRIBUTES}.cudaComputeCapability.isLessThan(semver('10.0.0'))", True),
        (f"{ATTRIBUTES}.cudaComputeCapability == semver('v8', true)", True),
        (f"cel.bind(g, {ATTRIBUTES}, g.productName in ['T4', 'a,)'] || cel.bind(n, g.index, n == 1))", True),
        (f"size({ATTRIBUTES}) == 4", True),
        ("has(device.attributes['other.example.com'].x)", False),
        (f"{ATTRIBUTES}.missing == 1", None),
        (f"{ATTRIBUTES}.index", None),
        ("unknownFunction(1)", None),
        ("cel.bind(x, 1", None),
        ("((", None),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_selectors(expression, verdict):
    assert passes(expression, gpu(), WorkloadBudget()) is verdict
