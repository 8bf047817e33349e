import json

import pytest
from msgspec.structs import replace

from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.codec.ours.status import encode_status
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.text import format_time
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, pending_pod, pod
from tests.controller.snapshots import at_zero, in_backoff, one_node


def status(snapshot, now=NOW, before=None, dry_run=False):
    made = plan(snapshot, now)
    encoded = encode_status(PoolRecord(snapshot.pools[0], before or {}), made.pools[0], made, now, dry_run=dry_run)
    return json.loads(json.dumps(encoded))


def conditions(snapshot):
    return {each["type"]: (each["status"], each["reason"]) for each in status(snapshot)["conditions"]}


def test_it_counts_machines_gpus_and_waiting_pods():
    found = status(one_node(pod(node="node", gpus=3), pending_pod("next", gpus=4)))
    assert (found["nodes"], found["stages"], found["gpus"], found["gpusInUse"]) == (1, {"Usable": 1}, 4, 3)
    assert (found["pendingPods"], found["mode"]) == (1, "Scale")
    assert not {"advice", "heldNodes"} & found.keys()


@pytest.mark.parametrize(
    ("snapshot", "name", "expected"),
    [
        (at_zero(), "Ready", ("True", "AsExpected")),
        (at_zero(node_groups=["absent"]), "Ready", ("False", "MachineSetMissing")),
        (at_zero(invalid="bad zone"), "Ready", ("False", "InvalidSpec")),
        (at_zero(paused=True), "AdviceOnly", ("True", "PoolPaused")),
        (at_zero(pending_pod(), max_nodes=0), "Limited", ("True", "PoolAtMaximum")),
        (in_backoff(), "BackingOff", ("True", "BackingOff")),
    ],
)
def test_conditions_say_what_is_in_the_way(snapshot, name, expected):
    assert conditions(snapshot)[name] == expected


@pytest.mark.parametrize(("mode", "dry_run"), [(Mode.ADVISE, False), (Mode.SCALE, True)])
def test_advice_is_published(mode, dry_run):
    (advice,) = status(at_zero(pending_pod(), mode=mode), dry_run=dry_run)["advice"]
    assert (advice["machineSet"], advice["replicas"]) == ("whole", 1)


def test_it_says_what_holds_an_idle_node_and_since_when():
    (held,) = status(one_node(pod("bare", gpus=0, node="node"), idle_timeout=0))["heldNodes"]
    assert (held["node"], held["reason"], held["idleSince"]) == ("node", "HeldByPod", format_time(NOW))
    assert "team/bare" in held["message"]


@pytest.mark.parametrize(
    "snapshot",
    [in_backoff(), one_node(node={"hold_until": NOW + 900}, idle_timeout=0), at_zero(pending_pod(), paused=True)],
)
def test_time_alone_does_not_change_it(snapshot):
    for earlier in (NOW - 300, NOW):  # until the node's shape has been learned
        snapshot = replace(snapshot, memory=plan(snapshot, earlier).memory)
    first = status(snapshot, NOW + 0.7)
    assert status(snapshot, NOW + 200, before=first) == first


def test_a_status_that_someone_spoilt_is_replaced():
    spoilt = {"conditions": [7, {"type": "Ready", "status": "True", "lastTransitionTime": "soon"}], "advice": "x"}
    assert status(at_zero(), before=spoilt) == status(at_zero())
