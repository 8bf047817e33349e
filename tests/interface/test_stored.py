"""What a release stored opens whole."""

import json
from pathlib import Path

import pytest
import yaml
from msgspec.structs import astuple

from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.codec.ours.stored import to_stored
from gpu_autoscale.model.machines import Removal, Resized
from gpu_autoscale.model.nodes import REMOVAL_TAINT, UNHEALTHY_TAINT
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.planner.steering import STEERING
from tests.builders import NOW
from tests.world import run

STORED = Path(__file__).with_name("stored")
OBJECTS = STORED / "objects-v1alpha1.yaml"


@pytest.fixture(scope="module")
def snapshot():
    return read_saved(str(OBJECTS)).analyse().snapshot


def test_a_pools_spec(snapshot):
    [pool] = snapshot.pools
    assert (pool.invalid, pool.node_groups, pool.min_nodes, pool.max_nodes) == ("", ("whole",), 1, 4)
    assert (pool.idle_timeout, pool.ready_timeout, pool.mode) == (300, 5400, Mode.GROW_ONLY)
    assert (pool.paused, pool.replicas_exempt, pool.steer, pool.spare_gpus) == (True, True, False, 2)
    assert (pool.hourly_price, pool.hourly_prices, pool.namespaces) == (5.5, {"whole": 4.25}, ("vision",))
    assert list(map(astuple, pool.pod_selector)) == [("tier", "In", ("training",))]
    assert list(map(astuple, pool.schedule)) == [((0, 4), 480, 1110, "Europe/Berlin", 2)]
    assert (pool.node.gpus, pool.node.allocatable, pool.node.labels) == (1, {"cpu": 7500}, {"example.com/fabric": "ib"})
    assert [(d.attributes, d.capacity) for d in pool.node.devices] == [({"type": "gpu"}, {"memory": "24Gi"})]


def test_what_the_scaler_remembered(snapshot):
    pool, config_map, *_ = yaml.safe_load_all(OBJECTS.read_text())
    state = json.loads(config_map["data"]["state.json"])
    remembered = to_stored(snapshot.memory)
    assert (remembered["sets"], remembered["spend"]) == (pool["status"]["memory"]["sets"], state["spend"])
    [refusal] = snapshot.memory.refusals
    assert astuple(refusal) == (1, 0, NOW + 3000, "", "too many volumes", "3/ab", "whole", "6f1ed002ab559585")
    assert to_stored(snapshot.policy) == state["policy"]


def test_annotations_and_taints(snapshot):
    [node_group], [machine], [node] = snapshot.node_groups, snapshot.machines, snapshot.nodes
    assert node_group.removal == Removal(("whole-a",), NOW - 9.5, lowered=True)
    assert node_group.resized == Resized(1, 0, NOW - 6)
    assert (machine.usable_at, machine.marked, machine.goes_first) == (NOW - 3000, True, False)
    assert (node.hold_until, node.taints) == (NOW + 7200, (REMOVAL_TAINT, STEERING[0]))


def test_a_snapshot_file():
    answer = run("why", "tune", "-o", "json", "--snapshot", STORED / "snapshot-v1.json").json
    assert answer["message"] == "Node new is installing its driver (4 min so far, usually 6 min)."


def test_what_release_6f509cb_stored():
    path = STORED / "objects-v1alpha1-6f509cb.yaml"
    pool, _, config_map, *_ = yaml.safe_load_all(path.read_text())
    snapshot = read_saved(str(path)).analyse().snapshot
    hosted, serving = snapshot.pools
    assert (hosted.group_kind, hosted.node_groups) == ("NodePool", ("clusters/gpus",))
    assert (serving.group_kind, serving.invalid, serving.consolidate_after) == ("MachineDeployment", "", 1800)
    assert list(map(astuple, serving.spare_slots)) == [(4, 2, "nvidia.com/gpu")]
    assert list(map(astuple, serving.reservations)) == [(NOW + 86_400, NOW + 122_400, 3, "launch")]

    remembered, expected = to_stored(snapshot.memory), pool["status"]["memory"]["sets"]
    moves = expected["capi/gpus"]["consolidation"]
    moves["backoff"] = {"failures": moves.pop("failures"), "failedAt": 0, "until": moves.pop("backoffUntil")}
    assert remembered["sets"] == expected
    assert remembered["health"] == json.loads(config_map["data"]["state.json"])["health"]
    [refusal], [eviction] = snapshot.memory.refusals, snapshot.memory.evictions
    assert astuple(refusal) == (
        2,
        NOW - 100,
        NOW + 1100,
        "",
        "too many volumes",
        "7/ab",
        "capi/gpus",
        "6f1ed002ab559585",
    )
    assert astuple(eviction)[:4] == (2, NOW - 320, NOW + 880, "ephemeral-storage")
    assert (eviction.workload, eviction.message[:16]) == ("9af5d9e58e92459c", "The node was low")
    assert snapshot.nodes[0].taints == (UNHEALTHY_TAINT, *STEERING)
    assert (snapshot.machines[0].marked, snapshot.machines[0].usable_at) == (True, NOW - 8400)


def test_a_snapshot_file_of_release_6f509cb():
    result = run("status", "-A", "-o", "json", "--snapshot", STORED / "snapshot-v1-6f509cb.json")
    assert [each["reason"] for each in result.json["waiting"]] == ["NodeOnItsWay", "PoolAtMaximum"]
    assert result.json["gpus"]["queued"] == 8
    assert all(part in result.out + result.err for part in ("jobsets", "limitranges", "team/odd"))


def test_the_record():
    saved = ("--snapshot", STORED / "record-v1.json", "-o", "json")
    report = run("report", "--last", "60d", "--no-replay", *saved).json
    assert {each["name"]: round(each["gpuHours"]) for each in report["namespaces"]} == {"team": 9, "other": 2}
    assert (report["cost"], report["pools"][0]["machinesFailed"]) == (35.37, 1)
    assert any("only daily totals" in each for each in report["notes"]) and any("gap" in e for e in report["notes"])
    reasons = [each["reason"] for each in run("history", "job/tune", *saved).json["items"]]
    assert reasons == ["NodeOnItsWay", "ProviderFailed", "NodeOnItsWay", "Started", "Gap", "Ended"]
