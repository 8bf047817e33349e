import io
import json
import os
import zipfile

import pytest
import yaml

from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.cli.operations.saving import bundle
from gpu_autoscale.codec.ours.snapshot_fields import KEPT
from tests.builders import NOW
from tests.e2e.rig.hardware import EIGHT_A100S, GPU, MIG_CONFIG
from tests.e2e.rig.objects import OPERATOR
from tests.world import ALL_KINDS, BY_CLAIM, World, document, job, remembered, run

SECRET = "hunter2"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
PRIVATE = {
    "env": [{"name": "TOKEN", "value": SECRET}],
    "command": ["login", SECRET],
    "args": [SECRET],
    "livenessProbe": {"exec": {"command": [SECRET]}},
    "lifecycle": {"postStart": {"exec": {"command": [SECRET]}}},
}


def plant(value):
    """Puts something private in every container and in every object's annotations."""
    for key, item in list(value.items()) if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            plant(item)
        if key == "containers":
            item[0].update(PRIVATE)
        if key == "metadata":
            item["annotations"] = {LAST_APPLIED: json.dumps(PRIVATE), "note": SECRET} | item.get("annotations", {})


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    applied = json.dumps({"spec": {"template": PRIVATE}})
    world.machine_set(metadata={"annotations": {"argocd.argoproj.io/tracking-id": "x", LAST_APPLIED: applied}})
    world.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "own"}, provider={"gcpMetadata": [SECRET]})
    world.pool(status=remembered("whole", {"Driver": 360}, new=("Driver", 4)))
    world.policy["spec"] |= {"migManager": {"config": {"name": "layouts"}, **PRIVATE}, "driver": PRIVATE}
    layouts = {"mig-configs": {"own": [{"devices": "all", "mig-enabled": True, "mig-devices": {"1g.5gb": 7}}]}}
    world.add(document("ConfigMap", "layouts", OPERATOR, data={"config.yaml": yaml.safe_dump(layouts)}))
    world.add(document("ConfigMap", "entrypoint", OPERATOR, data={"run.sh": SECRET}))
    world.add(document("Secret", "token", "team", apiVersion="v1", stringData={"token": SECRET}))
    world.add(
        document(
            "InferenceService",
            "llm",
            "team",
            spec={
                "predictor": {"model": {"resources": {"limits": {GPU: 1}}, "storageUri": SECRET, **PRIVATE}, **PRIVATE}
            },
        )
    )
    world.node("new", stage="driver", age=6)
    world.node("old")
    ended = [{"name": "main", "lastState": {"terminated": {"reason": "OOMKilled", "message": SECRET}}}]
    world.pod("running", 3, "old", status={"phase": "Running", "containerStatuses": ended})
    world.pod("tune", 2, volumes=[{"name": "share", "csi": {"volumeAttributes": {"password": SECRET}}}])
    world.event("running", "Unhealthy", f"probe printed {SECRET}")
    world.event("running", "FailedMount", f"mount -o password={SECRET}")
    world.claims("old")
    world.pod("claims", 0, **BY_CLAIM)
    zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]}
    volume = {"nodeAffinity": {"required": zone}, "csi": {"driver": "ebs", "volumeAttributes": {"key": SECRET}}}
    world.add(document("PersistentVolume", "disk", spec=volume))
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"volumeName": "disk", "storageClassName": "fast", "accessModes": ["ReadWriteOncePod"]}
    world.add(document("PersistentVolumeClaim", "disk", "team", metadata=bound, spec=claim, status={"phase": "Bound"}))
    late = {"provisioner": "ebs", "volumeBindingMode": "WaitForFirstConsumer", "parameters": {"key": SECRET}}
    world.add(document("StorageClass", "fast", **late))
    world.add(document("JobSet", "gang", "team", spec={"replicatedJobs": [{"replicas": 2, "template": job("x")}]}))
    world.add(document("PyTorchJob", "torch", "team", spec={"pytorchReplicaSpecs": {"Worker": job("x")["spec"]}}))
    world.add(job("queued"))
    world.queue(used=4)
    world.flavor()
    world.work("queued", 2)
    plant(world.objects)
    return world


@pytest.mark.parametrize("flags", [[], ["-o", "yaml"]])
def test_a_snapshot_holds_nothing_private_and_reads_as_the_cluster_did(world, tmp_path, flags):
    saved = tmp_path / "saved"
    assert world.run("snapshot", saved, *flags).status == 0
    assert SECRET in world.save().read_text()
    assert SECRET not in saved.read_text()
    before, after = (read_saved(str(path)).analyse() for path in (world.save(), saved))
    assert before.snapshot.gpu_stack.mig_layouts
    assert not before.snapshot.unreadable
    assert [event.reason for event in after.evidence.events] == ["Unhealthy", "FailedMount"]
    assert (after.snapshot, after.now) == (before.snapshot, before.now)
    for field in ("pod_states", "workloads", "queues", "leases", "operator"):
        assert getattr(after.evidence, field) == getattr(before.evidence, field)


def test_every_kind_that_is_read_says_what_is_saved_of_it():
    assert {kind.name for kind in ALL_KINDS} - KEPT.keys() == set()


def test_a_file_is_not_replaced_unasked(world, tmp_path):
    (tmp_path / "mine").write_text("mine")
    assert world.run("snapshot", tmp_path / "mine").status == 2
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_newer_snapshot_says_to_upgrade():
    result = run("status", "--snapshot", "-", stdin='{"apiVersion": "gpu-autoscale.io/v9", "kind": "ClusterSnapshot"}')
    assert (result.status, "Upgrade" in result.err) == (2, True)


def test_a_must_gather_is_read_once_over_and_as_of_when_it_was_taken(world, tmp_path):
    folder = tmp_path / "must-gather" / "namespaces"
    (folder / "pods").mkdir(parents=True)
    world.objects.remove(world.find("Pod", "claims"))
    for found in world.objects:
        for condition in found.get("status", {}).get("conditions", ()):
            condition.pop("lastTransitionTime", None)
    (folder / "all.yaml").write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": world.objects}))
    (folder / "pods" / "tune.yaml").write_text(yaml.safe_dump(world.find("Pod", "tune")))
    (folder / "pods" / "current.log").write_text("{ not yaml")
    (folder / "etcd.json").write_text("{ cut off")
    os.utime(folder.parent, (NOW + 86_400, NOW + 86_400))
    status = run("status", "-o", "json", "--snapshot", folder.parent).json
    assert [each["message"] for each in status["waiting"]] == [
        "node new is installing its driver (4 min so far, usually 6 min)"
    ]
    assert any("etcd.json" in note for note in status["notes"])


def test_a_dump_without_volume_claims_does_not_call_them_missing(world):
    world.pod("data", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    assert world.ask("why", "data")["reason"] == "MissingObject"
    world.objects.remove(world.find("PersistentVolumeClaim", "disk"))
    assert run("why", "data", "-ojson", "--snapshot", "-", stdin=json.dumps(world.objects)).json["reason"] == "FitsNow"


@pytest.mark.parametrize("token", ["sha256~" + "a1" * 20, "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJzY2FsZXIifQ.c2ln", "0" * 32])
def test_a_token_in_a_log_does_not_reach_the_bundle(token):
    class Chatty:
        def run(self, *arguments):
            return f"sent Authorization: Bearer {token} twice"

        logs = run

    with zipfile.ZipFile(io.BytesIO(bundle(b"{}", Reading(NOW), Chatty(), "gpu-autoscale"))) as archive:
        assert archive.read("events/gpu-autoscale.txt") == b"sent Authorization: Bearer [redacted] twice"


def test_logs_are_chosen_by_namespace_and_owner(tmp_path):
    world = World(tmp_path)
    world.node("gpu-1", None)
    wanted = {
        ("openshift-nfd", "nfd-worker", "DaemonSet"): True,
        ("team", "nfd-worker", "DaemonSet"): False,
        (OPERATOR, "nvidia-driver", "DaemonSet"): True,
        (OPERATOR, "gpu-operator-5d", "ReplicaSet"): True,
        (OPERATOR, "someones-test", "Job"): False,
        ("ml-ops", "gpu-autoscale-7f", "ReplicaSet"): True,
        ("ml-ops", "database", "StatefulSet"): False,
    }
    for namespace, owner, kind in wanted:
        owned = {"ownerReferences": [{"kind": kind, "name": owner, "controller": True}]}
        world.pod(f"{owner}-x", 0, "gpu-1", namespace, metadata=owned)

    class Quiet:
        run = logs = staticmethod(lambda *_: "")

    names = zipfile.ZipFile(io.BytesIO(bundle(b"{}", read_saved(str(world.save())), Quiet(), "ml-ops"))).namelist()
    assert {key: f"logs/{key[0]}/{key[1]}-x.log" in names for key in wanted} == wanted
    assert "events/team.txt" not in names
