"""An unhealthy node in status, why and doctor."""

import json

import pytest

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.state import State, encode_state, state_to_store
from gpu_autoscale.codec.snapshot import decode_snapshot
from gpu_autoscale.model.health import HealthMemory
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.snapshot import Snapshot
from tests.builders import NOW
from tests.e2e.rig.hardware import GPU
from tests.e2e.rig.objects import GPU_TAINT
from tests.planner.fake_cluster import FakeCluster
from tests.planner.unhealthy import evict, reject
from tests.world import World, ago, run

GPU_LOST = "Pod was rejected: Allocate failed due to device plugin GetPreferredAllocation rpc failed: GPU is lost"
DISK_FULL = "The node was low on resource: ephemeral-storage. "
OPERANDS_OFF = {"nvidia.com/gpu.deploy.operands": "false"}


def rejects(world):
    for number in range(3):
        status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": GPU_LOST}
        world.pod(f"rejected-{number}", node="gpu-1", status=status)


def has_an_unhealthy_gpu(world):
    world.find("Node", "gpu-1")["status"]["allocatable"][GPU] = "3"


def has_no_healthy_gpu(world):
    world.find("Node", "gpu-1")["status"]["allocatable"][GPU] = "0"


def flaps(world):
    losses = (NOW - 900, NOW - 600, NOW - 300)
    memory = Memory(health={"gpu-1": HealthMemory(gpus=4, losses=losses, unhealthy_since=NOW - 300)})
    stored = encode_state(state_to_store(Snapshot(), memory, dry_run=False))
    stored["metadata"]["namespace"] = "gpu-autoscale"
    world.add(stored)


def has_a_full_disk(world):
    taint = {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}
    world.find("Node", "gpu-1")["spec"]["taints"] = [GPU_TAINT, taint]


def reports_a_fault(world):
    condition = {"type": "GpuMemWatch", "status": "True", "message": "ECC error", "lastTransitionTime": ago(1)}
    world.find("Node", "gpu-1")["status"]["conditions"].append(condition)


SYMPTOMS = [
    pytest.param(rejects, "RejectsGpuPods", 0, id="rejects"),
    pytest.param(has_an_unhealthy_gpu, "UnhealthyGpus", 3, id="one unhealthy GPU"),
    pytest.param(has_no_healthy_gpu, "UnhealthyGpus", 0, id="no healthy GPU"),
    pytest.param(flaps, "GpusFlapping", 0, id="flaps"),
    pytest.param(has_a_full_disk, "NodePressure", 0, id="full disk"),
    pytest.param(reports_a_fault, "GpuFault", 0, id="fault"),
]


def one_node(folder, in_a_pool=True, labels=None, **spec):
    world = World(folder)
    if in_a_pool:
        world.machine_set()
        world.pool(**spec)
    world.node("gpu-1", "whole" if in_a_pool else None, labels=labels or {})
    return world


@pytest.mark.parametrize("in_a_pool", [True, False], ids=["in a pool", "in a fixed fleet"])
@pytest.mark.parametrize(("symptom", "code", "free"), SYMPTOMS)
def test_status_why_and_doctor_name_it(tmp_path, symptom, code, free, in_a_pool):
    world = one_node(tmp_path, in_a_pool)
    assert world.ask("status")["machines"][0]["health"] == "Healthy"
    symptom(world)
    status, why, finding = world.ask("status"), world.ask("why", "node/gpu-1"), world.findings()["NodeUnhealthy"]
    assert (status["machines"][0]["health"], status["gpus"]["free"], why["reason"]) == (code, free, code)
    assert finding["message"].startswith(why["message"]) and not {"NodeStuck", "IdleNodeStays"} & {*world.findings()}
    assert ", unhealthy" in world.run("status").out


@pytest.mark.parametrize("in_a_pool", [True, False], ids=["in a full pool", "in a fixed fleet"])
@pytest.mark.parametrize(("symptom", "code", "free"), [each for each in SYMPTOMS if each.id != "no healthy GPU"])
def test_a_waiting_pod_is_told_about_the_node_that_it_would_have_had(tmp_path, symptom, code, free, in_a_pool):
    world = one_node(tmp_path, in_a_pool, maxNodes=1)
    symptom(world)
    world.pod("waiting", gpus=4)
    said = world.run("why", "waiting", "-n", "team").out
    assert "node gpu-1" in said and "No healthy GPU node" in said
    assert "Wait for a GPU pod to end" not in said and "toleration" not in said


@pytest.mark.parametrize(
    ("spec", "busy", "outlook"),
    [
        ({}, False, "It will be removed in 9 min."),
        ({}, True, "It will be removed once its GPU work has ended."),
        ({"mode": "GrowOnly"}, False, "It stays because the pool only scales up"),
        ({"mode": "Advise"}, False, "It stays because pool tuning is in Advise mode."),
    ],
)
def test_why_says_what_will_become_of_it(tmp_path, spec, busy, outlook):
    world = one_node(tmp_path, minNodes=1, **spec)
    reports_a_fault(world)
    if busy:
        world.pod("work", node="gpu-1")
    assert outlook in " ".join(world.ask("why", "node/gpu-1")["evidence"])


def test_a_node_that_nvsentinel_has_quarantined_is_only_mentioned(tmp_path):
    world = one_node(tmp_path, labels={"dgxc.nvidia.com/nvsentinel-state": "quarantined"})
    reports_a_fault(world)
    finding = world.findings()["NodeUnhealthy"]
    assert (finding["severity"], "taken out of service by NVSentinel" in finding["message"]) == ("info", True)


@pytest.mark.parametrize("in_a_pool", [True, False])
def test_a_node_whose_operands_are_turned_off_is_not_stuck(tmp_path, in_a_pool):
    world = one_node(tmp_path, in_a_pool)
    world.node("gpu-2", "whole" if in_a_pool else None, stage="driver", labels=OPERANDS_OFF, age=600)
    assert "NodeStuck" not in world.findings()
    assert world.ask("why", "node/gpu-2")["reason"] == "OutOfService"


@pytest.mark.parametrize(
    "key", ["node.kubernetes.io/memory-pressure", "ToBeDeletedByClusterAutoscaler", "nvidia.com/gpu-xid-error"]
)
@pytest.mark.parametrize("stage", ["usable", "driver"])
def test_nobody_is_advised_to_tolerate_a_taint_that_reports_a_nodes_state(tmp_path, key, stage):
    world = World(tmp_path)
    world.node("gpu-1", None, stage, taints=[{"key": key, "effect": "NoSchedule"}])
    world.pod("waiting")
    for command in (["why", "waiting", "-n", "team"], ["why", "node/gpu-1"], ["doctor"]):
        assert "tolerations" not in world.run(*command).out


def test_a_failed_pod_is_told_what_its_node_did(tmp_path):
    world = one_node(tmp_path)
    rejects(world)
    world.pod("evicted", node="gpu-1", status={"phase": "Failed", "reason": "Evicted", "message": DISK_FULL})
    assert "has rejected 3 GPU pods in a row" in world.ask("why", "rejected-0", "-n", "team")["evidence"][0]
    assert "root volume" in " ".join(world.run("why", "evicted", "-n", "team").out.split())


def test_doctor_names_a_workload_that_fills_every_disk(tmp_path):
    world = one_node(tmp_path)
    has_a_full_disk(world)
    owned = {"ownerReferences": [{"kind": "Job", "name": "train", "controller": True}]}
    for age in (10, 5):
        status = {"phase": "Failed", "reason": "Evicted", "message": DISK_FULL, "startTime": ago(age - 1)}
        world.pod(f"evicted-{age}", node="gpu-1", status=status, metadata=owned, age=age)
    world.pod("next", metadata=owned, age=1)
    finding = world.findings()["WorkloadBackingOff"]
    assert (finding["object"], "root volume" in finding["fix"]) == ("Job/team/train", True)


def test_a_saved_snapshot_keeps_the_evidence_and_no_other_pod_message(tmp_path):
    world, saved = one_node(tmp_path), tmp_path / "saved.json"
    rejects(world)
    world.pod("other", node="gpu-1", status={"phase": "Failed", "reason": "Custom", "message": "password=1"})
    assert world.run("snapshot", saved).status == 0
    assert "password" not in saved.read_text()
    assert json.loads(run("why", "node/gpu-1", "--snapshot", saved, "-o", "json").out)["reason"] == "RejectsGpuPods"


def test_the_next_leader_reads_what_the_last_one_remembered():
    cluster = evict(reject(FakeCluster().running("a"), "a"), "a").settle()
    stored = json.dumps(encode_state(state_to_store(Snapshot(), cluster.memory, dry_run=False))).encode()
    restored = decode_snapshot({kinds.STATE: [stored]}).memory
    assert restored.health["a"].rejections and restored.evictions
    assert (restored.health, restored.evictions) == (cluster.memory.health, cluster.memory.evictions)


def test_only_nodes_with_symptoms_are_stored_and_the_unhealthy_ones_first():
    suspects = {f"a{number}": HealthMemory(losses=(NOW,)) for number in range(300)}
    memory = Memory(health={"fine": HealthMemory(gpus=4), **suspects, "z": HealthMemory(unhealthy_since=NOW)})
    stored = state_to_store(Snapshot(), memory, dry_run=False).health
    assert (len(stored), "z" in stored, "fine" in stored) == (200, True, False)
    assert state_to_store(Snapshot(), Memory(health={"fine": HealthMemory(gpus=4)}), dry_run=False) == State()
