"""The GPUPool CRD on a real API server."""

import itertools
import json

import pytest
import yaml

from gpu_autoscale.codec.ours.pools import SPEC_FIELDS, PoolRecord, decode_pool
from gpu_autoscale.codec.ours.status import encode_decision, encode_status
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, pending_pod, pod
from tests.controller.snapshots import one_node
from tests.e2e.rig.client import RequestFailed
from tests.tools import ROOT, until
from tests.world import run

CRD = ROOT / "manifests/base/crd.yaml"
WINDOW = {"start": "08:00", "end": "18:00", "minNodes": 1}
RESERVATION = {"name": "demo", "start": "2027-03-02T09:00:00+01:00", "end": "2027-03-02T12:00:00Z", "minNodes": 9}
EVERYTHING = {
    "minNodes": 1,
    "idleTimeout": "1h30m",
    "readyTimeout": "0.5h",
    "mode": "Advise",
    "paused": True,
    "replicasExempt": True,
    "steer": False,
    "consolidateAfter": "1h",
    "spareGPUs": 1,
    "spareSlots": [{"gpus": 2, "count": 3, "resource": "nvidia.com/mig-1g.5gb"}],
    "reservations": [RESERVATION],
    "hourlyPrice": 1.5,
    "hourlyPrices": {"whole": 2},
    "groups": {"whole": {"maxNodes": 1, "from": "2027-03-02T09:00:00Z", "until": "2027-03-03T09:00:00Z"}},
    "wakeFor": {"namespaces": ["team"], "podSelector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}},
    "schedule": [WINDOW | {"days": ["Mon"], "timeZone": "Europe/Berlin"}],
    "node": {
        "allocatable": {"cpu": "7500m", "nvidia.com/gpu": 4},
        "labels": {"a": "b"},
        "gpus": 4,
        "devices": [{"driver": "d", "count": 2, "attributes": {"s": "x", "i": 1, "b": True}, "capacity": {"m": "1Gi"}}],
    },
}


@pytest.fixture(scope="module")
def served(shared_plane):
    shared_plane.wipe()
    shared_plane.kubectl("apply", "-f", str(CRD))
    shared_plane.established("gpupools.gpu-autoscale.io")
    return shared_plane


def create(served, name, **spec):
    spec = {"machineSets": ["whole"], "maxNodes": 4, **spec}
    return served.create({"kind": "GPUPool", "metadata": {"name": name}, "spec": spec})


def test_mode_and_ready_timeout_have_no_default(served):
    assert create(served, "least")["spec"].keys() == {"machineSets", "maxNodes", "minNodes", "idleTimeout"}


def test_every_field_is_kept_and_understood(served):
    made = create(served, "everything", **EVERYTHING)
    assert EVERYTHING.items() <= made["spec"].items()
    others = ("machineDeployments", "nodePools")  # each stands in place of machineSets
    assert {*made["spec"], *others} == set(SPEC_FIELDS)
    for field in others:
        pool = create(served, field.lower(), machineSets=None, hourlyPrices={"a/b": 1}, **{field: ["a/b"]})
        assert pool["spec"][field] == ["a/b"]
    assert not decode_pool(json.dumps(made).encode()).invalid


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"minNodes": 5}, "minNodes must not be above maxNodes"),
        ({"maxNodes": None}, "maxNodes: Required"),
        ({"machineSets": []}, "at least 1"),
        ({"machineSets": None}, "exactly one of"),
        ({"nodePools": ["clusters/gpu"]}, "exactly one of"),
        ({"machineSets": None, "machineDeployments": ["gpu"]}, "should match"),
        ({"machineSets": None, "nodePools": ["clusters/gpu"], "hourlyPrices": {"gpu": 1}}, "or nodePools"),
        ({"machineSets": ["a", "a"]}, "given twice"),
        ({"idleTimeout": "10 minutes"}, "must be a duration"),
        ({"readyTimeout": "0s"}, "longer than zero"),
        ({"mode": "Off"}, "supported values"),
        ({"hourlyPrices": {"other": 1}}, "one of machineSets"),
        ({"schedule": [WINDOW | {"minNodes": 5}]}, "must not be above maxNodes"),
        ({"schedule": [WINDOW | {"start": "8am"}]}, "start"),
        ({"spareSlots": [{"gpus": 0}]}, "gpus"),
        ({"reservations": [RESERVATION, RESERVATION]}, "Duplicate"),
        ({"reservations": [RESERVATION | {"start": "2027-03-02 09:00"}]}, "date-time"),
        ({"reservations": [RESERVATION | {"end": "2027-03-02T08:00:00Z"}]}, "end must be after start"),
        ({"reservations": [RESERVATION | {"end": "9999-12-31T23:59:59Z"}]}, "check the year"),
        ({"node": {"allocatable": {"memory": "2GB"}}}, "memory"),
        ({"wakeFor": {"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}, "need values"),
    ],
)
def test_a_bad_spec_is_refused(served, spec, complaint):
    with pytest.raises(RequestFailed, match=complaint):
        create(served, "bad", **spec)


def test_status_is_stored_whole_and_fills_the_columns(served):
    snapshot = one_node(pod("bare", gpus=0, node="node"), pending_pod(cpu=47), idle_timeout=0)
    made = plan(snapshot, NOW)
    record, decision = PoolRecord(snapshot.pools[0]), encode_decision(made.resizes[0], NOW)
    status = encode_status(record, made.pools[0], made, NOW, dry_run=True, decision=decision)
    assert {"advice", "heldNodes", "lastDecision", "memory"} <= status.keys()
    create(served, "tuning")
    assert served.patch("GPUPool", "tuning", {"status": status}, subresource="status")["status"] == status
    row = served.kubectl("get", "gpupool", "tuning", "--no-headers").split()
    assert row[:-1] == ["tuning", "Scale", "0", "4", "1", "1", "4", "0", "1", "True"]


def test_reserve_fails_where_an_older_crd_prunes_the_field(served):
    create(served, "under-an-old-crd")
    older = yaml.safe_load(CRD.read_text())
    del older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["reservations"]
    served.kubectl("apply", "-f", "-", stdin=json.dumps(older))
    try:
        names = (f"probe-{number}" for number in itertools.count())
        until("pruning", lambda: "reservations" not in create(served, next(names), reservations=[RESERVATION])["spec"])
        result = run("reserve", "under-an-old-crd", "--nodes=1", "--at=now", "--for=1h", "--kubeconfig", served.admin)
    finally:
        served.kubectl("apply", "-f", str(CRD))
    assert (result.status, result.out) == (2, "")
    assert "CRD is older" in result.err


def test_oc_explain_has_words_for_every_field():
    def undescribed(schema):
        for name, field in schema.get("properties", {}).items():
            yield from [] if field.get("description") else [name]
            yield from undescribed(field.get("items", field))

    schema = yaml.safe_load(CRD.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema)) == ["apiVersion", "kind", "metadata"]
