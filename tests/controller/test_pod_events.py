import pytest
from msgspec.structs import replace

from gpu_autoscale.controller import pod_events
from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.planner.plan import plan
from tests import builders
from tests.builders import NOW, pending_pod, pod
from tests.controller.snapshots import at_zero, one_node
from tests.controller.test_reporting import RecorderHarness

USUAL = Memory(groups={"whole": NodeGroupMemory(usual_seconds={"Provisioning": 180, "Joined": 60, "Driver": 360})})
LABELS = {"Joined": {}, "Driver": {"nvidia.com/gpu.present": "true"}}
JOB = Owner("Job", "tune")


def coming(stage, *pods):
    """A machine that somebody else asked for."""
    nodes = [] if stage == "Provisioning" else [builders.node(gpus=0, labels=LABELS[stage])]
    machine = builders.machine(node="node" if nodes else "")
    return replace(one_node(*pods), machines=[machine], nodes=nodes, memory=USUAL)


def on_spot(*pods):
    return replace(one_node(*pods), node_groups=[builders.machine_set(replicas=1, template={"spot": True})])


def told(harness):
    harness.flush()
    return [(each["involvedObject"]["name"], each["reason"], each["message"]) for each in harness.events]


def test_a_pod_hears_of_a_node_that_it_did_not_ask_for_and_of_each_stage_once():
    harness = RecorderHarness()
    for stage in ("Provisioning", "Provisioning", "Joined", "Driver", "Driver"):
        harness.tell(coming(stage, pending_pod()))
    assert [(reason, message.partition(": ")[2]) for _, reason, message in told(harness)] == [
        ("TriggeredScaleUp", "machine node is booting (0 s so far, usually 3 min); it is usable in about 10 min"),
        (
            "NodeOnItsWay",
            "node node is waiting for NFD to label it (0 s so far, usually 60 s); it is usable in about 7 min",
        ),
        ("NodeOnItsWay", "node node is installing its driver (0 s so far, usually 6 min); it is usable in about 6 min"),
    ]


def test_a_pod_that_triggered_the_scale_up_is_not_told_so_twice():
    harness, snapshot = RecorderHarness(), at_zero(pending_pod())
    harness.recorder.done(plan(snapshot, NOW).steps[0], NOW, lambda: True)
    harness.tell(snapshot)
    harness.tell(replace(coming("Provisioning", pending_pod()), memory=Memory()))
    [(_, first, _), (_, second, message)] = [each for each in told(harness) if each[0] == "pod"]
    assert (first, second) == ("TriggeredScaleUp", "NodeOnItsWay")
    assert message.endswith("no such node has been timed yet")


def test_a_node_that_goes_back_and_forth_gives_a_pod_only_so_many_events():
    harness = RecorderHarness()
    for stage in ("Joined", "Driver") * 20:
        harness.tell(coming(stage, pending_pod()))
        harness.flush()
    assert len(harness.events) == pod_events.MAX_STAGE_EVENTS_PER_POD


def test_every_pod_gets_its_first_event_and_the_later_ones_are_spread_out(monkeypatch):
    monkeypatch.setattr(pod_events, "MAX_STAGE_EVENTS_PER_MINUTE", 3)
    harness, pods, sent = RecorderHarness(), [pending_pod(f"pod-{n}") for n in range(4)], []
    for stage, later in (("Joined", 0), ("Driver", 1), ("Driver", 2), ("Driver", 62)):
        harness.tell(coming(stage, *pods), NOW + later)
        sent.append(len(harness.flush()))
    assert sent == [4, 7, 7, 8]


def test_a_new_leader_gives_the_same_news_the_same_name():
    first, second = RecorderHarness(), RecorderHarness()
    for harness, later in ((first, 0), (second, 30)):
        harness.tell(coming("Driver", pending_pod()), NOW + later)
        harness.flush()
    assert first.events[0]["message"] != second.events[0]["message"]
    assert first.events[0]["metadata"] == second.events[0]["metadata"]


@pytest.mark.parametrize(
    "loss",
    [
        lambda before: replace(before, machines=[replace(before.machines[0], deleting=True)]),
        lambda before: replace(before, machines=[replace(before.machines[0], error=ProviderError("Other", "gone"))]),
        lambda before: replace(before, nodes=[]),
        lambda before: replace(before, nodes=[], machines=[], pods=[]),
    ],
    ids=["drained", "failed", "node gone", "all gone between two plans"],
)
def test_a_pod_whose_spot_node_is_taken_away_is_told_and_so_is_its_replacement(loss):
    harness = RecorderHarness()
    before = on_spot(pod("old", node="node", owner=JOB), pod("agent", 0, node="node", owner=Owner("DaemonSet", "a")))
    waiting = [pending_pod("new", owner=JOB), pending_pod("more", owner=JOB), pending_pod("unrelated")]
    for snapshot in (before, loss(before), *[replace(loss(before), pods=waiting)] * 2):
        harness.tell(snapshot)
    messages = {name: message for name, reason, message in told(harness) if reason == "SpotNodeLost"}
    assert list(messages) == ["old", "new"]
    assert messages["old"].startswith("spot node node was taken away")
    assert messages["new"].endswith("pod old ran there")


@pytest.mark.parametrize(("snapshot", "marked"), [(one_node, False), (on_spot, True)], ids=["on demand", "our removal"])
def test_no_other_loss_is_blamed_on_spot(snapshot, marked):
    harness, before = RecorderHarness(), snapshot(pod(gpus=0, node="node"))
    harness.tell(before)
    harness.tell(replace(before, machines=[replace(before.machines[0], deleting=True, marked=marked)]))
    assert "SpotNodeLost" not in [reason for _, reason, _ in told(harness)]


def spot_messages(before):
    harness = RecorderHarness()
    harness.tell(before)
    harness.tell(replace(before, machines=[replace(before.machines[0], deleting=True)]))
    return [message for _, reason, message in told(harness) if reason == "SpotNodeLost"]


def test_our_removal_from_a_node_pool_is_not_blamed_on_spot_though_no_machine_is_marked():
    before = on_spot(pod(gpus=0, node="node"))
    assert spot_messages(before)
    assert not spot_messages(replace(before, nodes=[replace(before.nodes[0], taints=(REMOVAL_TAINT,))]))


def test_a_rollout_is_not_blamed_on_spot():
    before = on_spot(pod(node="node"))
    assert not spot_messages(replace(before, node_groups=[replace(before.node_groups[0], rolling_out=True)]))


@pytest.mark.parametrize(
    ("label", "ending"),
    [
        ("cluster.x-k8s.io/interruptible", "require that cluster.x-k8s.io/interruptible does not exist"),
        ("", "not by the scaler"),
    ],
)
def test_the_way_to_stay_off_spot_names_the_label_that_the_node_has(label, ending):
    group = builders.machine_set(replicas=1, template={"spot": True, "spot_label": label})
    [message] = spot_messages(replace(one_node(pod(node="node")), node_groups=[group]))
    assert message.endswith(ending)
