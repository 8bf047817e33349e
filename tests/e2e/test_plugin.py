"""Each command, run by the real `oc` against the real API server and scheduler."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import yaml

from gpu_autoscale.codec.meta import parse_time
from tests.e2e.rig import objects
from tests.e2e.rig.client import RequestFailed
from tests.e2e.rig.cluster import RigCluster
from tests.e2e.rig.hardware import FOUR_GPUS, GPU, ActualHardware
from tests.tools import binary, until
from tests.workers import worker
from tests.world import job, pod_spec

TEAM = "tuning"


class PluginRunner:
    def __init__(self, plane):
        self.plane = plane
        path = os.pathsep.join(map(str, (binary("oc").parent, Path(sys.executable).parent, os.defpath)))
        self.env = {"PATH": path, "HOME": str(plane.folder), "KUBECONFIG": str(plane.admin)}

    def raw(self, *arguments, stdin=None):
        command = [binary("oc"), *arguments]
        return subprocess.run(command, input=stdin, env=self.env, capture_output=True, text=True, timeout=120)

    def __call__(self, *arguments, status=0, stdin=None):
        done = self.raw("gpu-autoscale", *arguments, stdin=stdin)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)

    def account(self, name, role, *, everywhere):
        self.plane.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": TEAM}})
        binding = "clusterrolebinding" if everywhere else "rolebinding"
        self.plane.kubectl(
            "create", binding, name, f"--clusterrole={role}", f"--serviceaccount={TEAM}:{name}", "-n", TEAM
        )
        return f"--kubeconfig={self.plane.kubeconfig(name, self.plane.token_of(name, TEAM), TEAM)}"


@pytest.fixture
def oc(shared_plane):
    return PluginRunner(shared_plane)


class TestWithAScaler:
    """These share one cluster, and leave it as they found it."""

    @pytest.fixture(scope="class")
    @classmethod
    def tuning(cls, shared_plane):
        """Before anything is installed: a sleeping MachineSet whose driver never finishes, and a pod that wants it."""
        with RigCluster(shared_plane) as cluster:
            story = cluster.story(TEAM)
            story.machine_set(stops_before="driver")
            story.submit("tune", 2)
            until("the scheduler's verdict", lambda: shared_plane.get("Pod", "tune", TEAM)["status"].get("conditions"))
            yield story

    @pytest.fixture(scope="class")
    @classmethod
    def started(cls, tuning, shared_plane):
        """The pool that `init` prints is applied as it is, and then trusted."""
        oc = PluginRunner(shared_plane)
        before = oc.json("plan")
        tuning.cluster.install()
        applied = oc.raw("apply", "-f", "-", stdin=oc("init").stdout)
        assert applied.returncode == 0, applied.stderr
        tuning.cluster.start()
        advice = until("advice", lambda: shared_plane.get("GPUPool", "g5-12xlarge").get("status", {}).get("advice"))
        conditions = shared_plane.get("GPUPool", "g5-12xlarge")["status"]["conditions"]
        shared_plane.patch("GPUPool", "g5-12xlarge", {"spec": {"mode": "Scale"}})
        until("a driver", lambda: shared_plane.get("GPUPool", "g5-12xlarge")["status"].get("stages") == {"Driver": 1})
        return {"plan": before, "advice": advice, "conditions": conditions}

    def test_plan_needs_nothing_installed_and_the_scaler_accepts_what_init_prints(self, started):
        assert [(a["machineSet"], a["from"], a["to"]) for a in started["plan"]["actions"]] == [("tuning-a", 0, 1)]
        assert "There is no GPUPool" in started["plan"]["notes"][0]
        assert started["advice"][0]["replicas"] == 1
        assert ("Ready", "True") in [(each["type"], each["status"]) for each in started["conditions"]]

    def test_why_and_status_while_the_driver_installs(self, started, oc):
        said = oc("why", "tune", "-n", TEAM).stdout
        assert "is installing its driver" in said
        assert "Do not add a node." in said
        status = oc.json("status")
        assert (status["scaler"], status["gpus"]["onTheirWay"], status["gpus"]["pending"]) == ("Leading", 4, 2)

    def test_the_viewer_role_is_enough(self, started, oc):
        viewer = oc.account("viewer", "gpu-autoscale-viewer", everywhere=True)
        role = ("--role=gpu-autoscale-viewer", f"--serviceaccount={TEAM}:viewer", "-n", "gpu-autoscale")
        oc.plane.kubectl("create", "rolebinding", "viewer", *role)
        saved = json.loads(oc("snapshot", viewer).stdout)
        assert saved["forbidden"] == ["configmaps in nvidia-gpu-operator"]
        assert oc.json("doctor", viewer) == {"findings": [], "notes": []}
        assert "may not patch gpupools" in oc("pause", "g5-12xlarge", viewer, status=2).stderr

    def test_someone_who_may_read_only_their_project(self, started, oc):
        oc.plane.kubectl("create", "clusterrole", "project", "--verb=get,list", "--resource=pods,events")
        member = oc.account("member", "project", everywhere=False)

        def answer():
            return json.loads(oc.raw("gpu-autoscale", "why", "tune", member, "-o", "json").stdout)

        until("an answer from the summary", lambda: "installing its driver" in answer()["message"])
        assert answer()["reason"] == "NodeOnItsWay"

        oc.plane.kubectl("delete", "rolebinding", "gpu-autoscale-summary", "-n", "gpu-autoscale")
        until("an answer from Events", lambda: "gpu-autoscale-viewer" in answer()["notes"][0])
        assert (answer()["reason"], answer()["needsAction"]) == ("NodeOnItsWay", False)

    def test_hold_release_pause_and_resume(self, started, oc):
        node = oc.plane.list("Machine", objects.MACHINE_API)[0]["status"]["nodeRef"]["name"]
        oc("hold", f"node/{node}", "--for", "2h")
        until_time = oc.plane.get("Node", node)["metadata"]["annotations"]["gpu-autoscale.io/hold-until"]
        assert parse_time(until_time) - time.time() == pytest.approx(7200, abs=120)
        oc("release", node)
        assert "gpu-autoscale.io/hold-until" not in oc.plane.get("Node", node)["metadata"]["annotations"]
        oc("pause", "g5-12xlarge")
        assert oc.plane.get("GPUPool", "g5-12xlarge")["spec"]["paused"] is True
        oc("resume", "g5-12xlarge")
        assert not oc.plane.get("GPUPool", "g5-12xlarge")["spec"].get("paused")

    def test_a_bundle_and_oc_get_output_stand_in_for_the_cluster(self, started, oc, tmp_path):
        oc("snapshot", "--bundle", tmp_path / "bundle.zip")
        with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
            assert {"snapshot.json", "events/openshift-machine-api.txt"} <= set(bundle.namelist())
        assert oc.json("why", "tune", "--snapshot", tmp_path / "bundle.zip")["reason"] == "NodeOnItsWay"
        dump = oc.raw("get", "pods,nodes,machinesets,machines,gpupools", "-A", "-o", "yaml").stdout
        assert oc.json("why", "tune", "--snapshot", "-", stdin=dump)["reason"] == "NodeOnItsWay"

    def test_completion(self, started, oc):
        assert oc.raw("__complete", "gpu-autoscale", "pa").stdout.split() == ["pause", ":4"]
        assert oc.raw("__complete", "gpu-autoscale", "why", "-n", TEAM, "t").stdout.split() == ["tune", ":4"]


def test_a_cluster_with_no_machine_api_and_an_old_kueue(plane, oc):
    plane.namespace("team")
    node = objects.node("metal", FOUR_GPUS, taints=[objects.GPU_TAINT])
    for side in ("capacity", "allocatable"):
        node["status"][side] = node["status"][side] | {GPU: "4"}
    plane.create(node)
    plane.create(
        {"kind": "Pod", "metadata": {"name": "hog", "namespace": "team"}, "spec": pod_spec(3, nodeName="metal")}
    )
    plane.define("kueue.x-k8s.io/v1beta1", "Workload", "workloads")
    owner = objects.owner(
        plane.create(
            job("tune")
            | {"metadata": {"name": "tune", "namespace": "team"}, "spec": job("tune")["spec"] | {"suspend": True}}
        ),
        "batch/v1",
    )
    spec = {"queueName": "gpus", "podSets": [{"count": 2, "template": {"spec": pod_spec(1)}}]}
    plane.create(
        {"kind": "Workload", "metadata": {"name": "w", "namespace": "team", "ownerReferences": [owner]}, "spec": spec}
    )

    plane.namespace(TEAM)
    plane.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=pods,nodes")
    assert oc.json("status", oc.account("reader", "reader", everywhere=True))["gpus"]["used"] == 3
    assert oc.json("why", "job/tune", "-n", "team", status=1)["reason"] == "QueueMissing"
    fits = oc.json("fit", "-f", "-", stdin=json.dumps([job("a", 1), job("b", 1), job("c", 8)]), status=1)
    assert [each["verdict"] for each in fits["workloads"]] == ["RunsNow", "Waits", "Never"]
    assert [each["id"] for each in oc.json("doctor", status=1)["findings"]] == ["NoDcgmMetrics"]

    command = [binary("oc"), "gpu-autoscale", "status", "--watch"]
    with subprocess.Popen(command, env=oc.env, stdout=subprocess.PIPE, text=True) as watch:
        totals = (line.strip() for line in watch.stdout if line.startswith("GPUs:"))
        try:
            assert next(totals) == "GPUs: 3 used, 1 free, 0 on their way; 0 pending, 2 queued."
            plane.delete("Workload", "w", "team")
            assert next(totals) == "GPUs: 3 used, 1 free, 0 on their way; 0 pending."
        finally:
            watch.send_signal(signal.SIGINT)


def test_an_expired_login_says_oc_login(oc):
    said = oc("status", "--kubeconfig", oc.plane.kubeconfig("expired", "sha256~no-longer-valid"), status=2).stderr
    assert "oc login" in said
    assert "sha256~" not in said


def test_from_workers_alone_to_a_running_pod(cluster, oc):
    cluster.install().start()
    story = cluster.story("fresh")
    cluster.plane.create(worker("AWS", "us-east-1a", replicas=0))
    printed = oc("init", "--gpu", "A10G", "--gpus-per-node", "4").stdout
    machine_set, pool = yaml.safe_load_all(printed)
    name = machine_set["metadata"]["name"]
    cluster.cloud.hardware[name] = ActualHardware(name, FOUR_GPUS, "us-east-1a")
    assert oc.raw("apply", "-f", "-", stdin=printed).returncode == 0

    patch = next(line for line in printed.splitlines() if "oc patch" in line)
    assert oc.raw(*shlex.split(patch)[2:]).returncode == 0
    assert story.run("job", 2, nodeSelector={}).startswith(name)
    limits = {name: {"from": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"}}
    with pytest.raises(RequestFailed, match="until must be after from"):
        cluster.plane.patch("GPUPool", pool["metadata"]["name"], {"spec": {"groups": limits}})
