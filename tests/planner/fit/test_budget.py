import pytest

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import Device, DeviceChoice, DeviceClaim, DeviceClass, Devices, SameAttribute
from gpu_autoscale.model.nodes import HOSTNAME
from gpu_autoscale.model.pods import DeviceClaimRef, NodeTerm, PodTerm, Toleration
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.shapes import ShapeOverride
from gpu_autoscale.planner.fit import cel
from gpu_autoscale.planner.fit.budget import OverBudget, WorkloadBudget
from gpu_autoscale.planner.fit.device_selectors import passes
from tests.builders import NOW, machine_set, pending_pod, pool
from tests.planner.fake_cluster import FakeCluster

NVIDIA = "gpu.nvidia.com"
ATTRIBUTES, TEN = f"device.attributes['{NVIDIA}']", list(range(10))
GPUS = tuple(Device(driver=NVIDIA, attributes=FrozenMap(index=index)) for index in range(8))
NESTED_LOOPS = f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, {TEN}.all(d, true))))"


def doubled(pattern):
    expression = "v30 == v30"
    for level in range(30, 0, -1):
        expression = f"cel.bind(v{level}, {pattern.format(v=f'v{level - 1}')}, {expression})"
    return f"cel.bind(v0, 'ab', {expression})"


@pytest.mark.parametrize(
    "expression",
    [
        NESTED_LOOPS,
        f"'{'a,' * 400}'.split(',').all(a, '{'a,' * 50}'.split(',').all(b, true))",
        doubled("{v} + {v}"),
        doubled("[{v}, {v}]"),
        f"{list(range(200))}.all(a, !'a'.matches('b' + string(a)))",
    ],
    ids=["nested loops", "lists made by split", "a doubled string", "a doubled list", "many patterns"],
)
def test_a_costly_selector_is_cut_off(expression):
    with pytest.raises(OverBudget):
        passes(expression, GPUS[0], WorkloadBudget())


@pytest.mark.parametrize(
    "expression",
    [
        " || ".join(f"{ATTRIBUTES}.missing == {index}" for index in range(40)),
        f"{list(range(60))}.all(x, {ATTRIBUTES}.missing == x)",
    ],
    ids=["a chain", "a loop"],
)
def test_errors_do_not_pile_up(expression):
    verdict, steps = cel.evaluate(expression, GPUS[0])
    assert (verdict, steps < cel.MAX_STEPS / 10) == (None, True)


def claiming(name, namespace="team", template="claim"):
    return pending_pod(name, gpus=0, namespace=namespace, device_claims=(DeviceClaimRef(template=template),))


def cluster_with(**claims):
    """Each claim is a template in the namespaces `team` and `other`, given as its fields."""
    templates = {
        f"{namespace}/{name}": DeviceClaim(namespace=namespace, name=name, **fields)
        for name, fields in claims.items()
        for namespace in ("team", "other")
    }
    classes = {NVIDIA: DeviceClass(name=NVIDIA, selectors=(f"device.driver == '{NVIDIA}'",))}
    declaring = pool(node=ShapeOverride(devices=GPUS), max_nodes=1000)
    return FakeCluster(declaring, devices=Devices(classes=classes, templates=templates))


def selecting(*selectors):
    return {"requests": ((DeviceChoice(device_class=NVIDIA, selectors=selectors),),)}


def test_a_costly_workload_gets_a_reason_in_every_plan_and_the_rest_go_on():
    cluster = cluster_with(claim=selecting(NESTED_LOOPS), plain=selecting(f"{ATTRIBUTES}.index >= 0"))
    cluster.add(claiming("pod"), claiming("colleague", template="plain"))
    assert cluster.look().verdicts == cluster.look().verdicts  # although the second finds the results cached
    assert cluster.settle().replicas == {"whole": 1}
    assert cluster.verdict("colleague").code == "NodeOnItsWay"
    assert cluster.verdict().words(NOW) == (
        "its device requests and selectors take too much work to check against the nodes, so it triggers no scale-up"
    )
    assert cluster.said("TooCostlyToCheck")


def test_many_workloads_of_one_namespace_share_a_budget_that_others_do_not():
    claims = {f"c{n}": selecting(f"{TEN}.all(a, {TEN}.all(b, b < {n + 10}))") for n in range(12)}
    cluster = cluster_with(**claims)
    cluster.add(*(claiming(name, template=name) for name in claims), claiming("z", "other", template="c9"))
    codes = [verdict.reason.code for verdict in cluster.look().verdicts.values() if verdict.pod.namespace == "team"]
    assert "TooCostlyToCheck" in codes
    assert cluster.plan.verdicts["other/z"].reason.code == "NeedsNewNode"


def test_a_claim_with_too_many_combinations_is_cut_off():
    alternatives = tuple(DeviceChoice(device_class=NVIDIA, count=count) for count in range(1, 9))
    cluster = cluster_with(claim={"requests": (alternatives,) * 32, "constraints": (SameAttribute("index"),) * 32})
    assert cluster.add(claiming("pod")).look().verdicts["team/pod"].reason.code == "TooCostlyToCheck"


def test_many_replicas_do_not_use_up_a_budget():
    cluster = cluster_with(claim=selecting(f"{ATTRIBUTES}.index >= 0"))
    cluster.add(*(claiming(f"pod-{index}") for index in range(2000)))
    assert [resize.after for resize in cluster.look().resizes] == [250]


@pytest.mark.parametrize(
    ("needs", "part"),
    [
        ({"tolerations": tuple(Toleration(f"key-{n}") for n in range(30_000))}, "tolerations"),
        (
            {"node_affinity": tuple(NodeTerm((Requirement(f"key-{n}", "Exists"),)) for n in range(15_000))},
            "node selectors and affinity terms",
        ),
        (
            {"anti_affinity": tuple(PodTerm(HOSTNAME, (Requirement(f"key-{n}", "Exists"),)) for n in range(33))},
            "pod affinity and spread rules",
        ),
    ],
)
def test_a_huge_spec_is_cut_off_and_named(needs, part):
    sets = [machine_set(f"set-{index}") for index in range(20)]
    cluster = FakeCluster(pool(node_groups=[each.name for each in sets]), sets=sets)
    cluster.add(pending_pod(needs=needs), pending_pod("plain")).look()
    assert (cluster.verdict().code, cluster.verdict().part) == ("TooCostlyToCheck", part)
    assert cluster.verdict("plain").code == "NeedsNewNode"


def test_a_pattern_that_is_not_valid_stays_out_of_the_log(capfd):
    assert passes("device.driver.matches('(forged')", GPUS[0], WorkloadBudget()) is None
    assert capfd.readouterr().err == ""
