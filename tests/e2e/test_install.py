"""`install`, `uninstall` and `drill` on a real API server. OpenShift's own APIs are stand-ins with no controllers."""

import json
import signal
import subprocess
import tarfile

import pytest
import yaml

from gpu_autoscale.cli.install import image, manifests
from gpu_autoscale.codec.machine_api.machines import DELETE_MARK
from release import olm
from tests.e2e.rig import objects
from tests.e2e.rig.cloud import furnish
from tests.e2e.rig.hardware import FOUR_GPUS, WORKER
from tests.e2e.rig.objects import MACHINE_API
from tests.e2e.rig.scaler import COMMAND, NAME
from tests.e2e.test_docs import end_the_check, start_installed
from tests.e2e.test_manifests import granted, kustomized, may
from tests.tools import ROOT, until

IMAGE = "registry.example.com/gpu-autoscale:0.2.0"
OPENSHIFT = (
    ("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors"),
    ("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules"),
    ("route.openshift.io/v1", "Route", "routes"),
    ("oauth.openshift.io/v1", "OAuthClient", "oauthclients", False),
    ("console.openshift.io/v1", "ConsoleLink", "consolelinks", False),
    ("config.openshift.io/v1", "Ingress", "ingresses", False),
)


@pytest.fixture
def typed(shared_plane, tmp_path):
    """With no `oc` on PATH, unless a test puts one in `tmp_path`."""

    def run(*arguments, status=0, kubeconfig=shared_plane.admin, stdin=""):
        environment = {"KUBECONFIG": str(kubeconfig), "PATH": str(tmp_path)}
        options = {"cwd": tmp_path, "env": environment, "input": stdin, "capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], timeout=240, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def container(plane, name=NAME):
    return plane.get("Deployment", name, NAME)["spec"]["template"]["spec"]["containers"][0]


def ours(plane):
    kinds = "crd,clusterroles,clusterrolebindings,validatingadmissionpolicies,roles,rolebindings,deployments,configmaps"
    return [line for line in plane.kubectl("get", kinds, "-A", "-o", "name").split() if NAME in line]


def test_from_advisor_to_everything_and_back_to_nothing(plane, typed):
    furnish(plane)
    for api in OPENSHIFT:
        plane.define(*api)
    plane.namespace("openshift-config-managed")
    plane.create({"kind": "Ingress", "metadata": {"name": "cluster"}, "spec": {"domain": "apps.example.com"}})
    plane.create(objects.machine_set("gpus", FOUR_GPUS, "us-east-1a", 0))

    assert "would create GPUPool g5-12xlarge" in typed("install", "--image", IMAGE, "--dry-run")
    assert not ours(plane)
    typed("install", "--image", IMAGE, "--no-wait")
    assert (container(plane)["args"], may(plane, "patch", "", "nodes")) == (["run", "--dry-run"], False)
    assert [each["spec"]["mode"] for each in plane.list("GPUPool")] == ["Advise"]
    assert "-        - --dry-run" in typed("install", "--scaler", "--dry-run")

    said = typed("install", "--scaler", "--ui", "--reclaim", "--no-wait")
    assert said.index("ValidatingAdmissionPolicyBinding") < said.index("changed ClusterRole")
    assert (container(plane)["args"], container(plane, f"{NAME}-ui")["image"]) == (["run"], IMAGE)
    until(
        "the page's pod to be admitted", lambda: any("-ui-" in p["metadata"]["name"] for p in plane.list("Pod", NAME))
    )
    assert plane.get("OAuthClient", f"{NAME}-ui")["secret"] not in said
    assert not may(plane, "list", "", "pods", user=f"system:serviceaccount:{NAME}:{NAME}-ui")
    again = typed("install", "--no-wait")
    assert "created" not in again
    assert "changed" not in again

    installed = kustomized("scaler") | kustomized("monitoring") | kustomized("ui") | kustomized("reclaim")
    for (kind, namespace, name), document in installed.items():
        live = plane.get(kind, name, namespace)
        assert all(live.get(part) == document.get(part) for part in ("rules", "data", "roleRef")), (kind, name)

    assert "--yes" in typed("uninstall", status=2)
    typed("uninstall", "--no-wait", stdin="y\n")
    until("everything to go", lambda: not ours(plane))
    assert plane.list("OAuthClient") == plane.list("PrometheusRule") == []
    assert "deletionTimestamp" in (plane.get("Namespace", NAME) or {"metadata": ["deletionTimestamp"]})["metadata"]


def test_an_upgrade_keeps_what_was_chosen_by_hand(plane, typed):
    furnish(plane)
    plane.namespace("capi")
    flags = ("--image", IMAGE, "--no-admission-policies", "--cluster-api", "capi")
    plane.kubectl("apply", "-f", "-", stdin=typed("manifests", *flags))
    plane.kubectl("set", "env", "-n", NAME, f"deployment/{NAME}", "GPU_AUTOSCALE_MAX_GPUS=8")
    own = [
        {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--no-summary"},
        {"op": "replace", "path": "/spec/replicas", "value": 1},
    ]
    plane.kubectl("patch", "-n", NAME, f"deployment/{NAME}", "--type=json", "-p", json.dumps(own))
    plane.patch("Role", f"{NAME}-cluster-api", {"rules": []}, "capi")
    plane.patch("Service", NAME, {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "app"}}}, NAME)
    before = container(plane)

    said = typed("install", "--no-wait")
    assert (container(plane), plane.get("Deployment", NAME, NAME)["spec"]["replicas"]) == (before, 1)
    assert plane.get("Role", f"{NAME}-cluster-api", "capi")["rules"]
    assert not plane.list("ValidatingAdmissionPolicy")
    assert f"Argo CD manages: Service {NAME}" in said
    assert "no API for: ServiceMonitor" in said

    typed("uninstall", "--yes", "--no-wait")
    assert "deletionTimestamp" not in plane.get("Namespace", NAME)["metadata"]
    assert plane.get("Service", NAME, NAME)


def test_it_writes_nothing_without_the_rights(plane, typed):
    plane.create({"kind": "ServiceAccount", "metadata": {"name": "someone", "namespace": "default"}})
    kubeconfig = plane.kubeconfig("someone", plane.token_of("someone", "default"))
    assert "cluster administrator" in typed("install", "--image", IMAGE, status=2, kubeconfig=kubeconfig)
    assert "--image" in typed("install", status=2)
    assert not ours(plane)


def test_it_builds_the_image_once_and_runs_nothing_before(plane, typed, tmp_path):
    for api in (("ImageStream", "imagestreams"), ("ImageStreamTag", "imagestreamtags")):
        plane.define("image.openshift.io/v1", *api)
    for api in (("BuildConfig", "buildconfigs"), ("Build", "builds")):
        plane.define("build.openshift.io/v1", *api)
    plane.namespace(NAME)
    for name in (NAME, "builder"):
        plane.create(
            {
                "kind": "ServiceAccount",
                "metadata": {"name": name, "namespace": NAME},
                "imagePullSecrets": [{"name": "pull"}],
            }
        )
    plane.create({"kind": "Build", "metadata": {"name": "first", "namespace": NAME}, "status": {"phase": "Failed"}})
    keep = 'for each; do case $each in --from-archive=*) /bin/cp "${each#*=}" sent.tar.gz;; esac; done'
    (tmp_path / "oc").write_text(f"#!/bin/sh\n{keep}\necho build.build.openshift.io/first\n")
    (tmp_path / "oc").chmod(0o755)

    assert "oc logs build/first" in typed("install", "--no-wait", status=2)
    assert not plane.get("Deployment", NAME, NAME)
    with tarfile.open(tmp_path / "sent.tar.gz") as sent:
        copied = [
            line.split()[1:-1] for line in (ROOT / "Containerfile").read_text().splitlines() if line[:5] == "COPY "
        ]
        needed = {name for names in copied for name in names if not name.startswith(("-", "/"))}
        assert {name.partition("/")[0] for name in sent.getnames()} == needed

    plane.create({"kind": "Build", "metadata": {"name": "second", "namespace": NAME}, "status": {"phase": "Complete"}})
    (tmp_path / "oc").write_text("#!/bin/sh\necho build.build.openshift.io/second\n")
    typed("install", "--no-wait")
    assert container(plane)["image"].endswith(f"/{NAME}:{image.tag()}")
    assert plane.get("ServiceAccount", NAME, NAME)["imagePullSecrets"] == [{"name": "pull"}]


def test_the_bundle_is_the_advisor_and_install_makes_it_the_scaler(plane, typed):
    csv, *others = olm.bundle(IMAGE)
    [permissions], [deployment] = csv["spec"]["install"]["spec"].values()
    rules = [*permissions["rules"], *next(e for e in others if e["metadata"]["name"] == f"{NAME}-state")["rules"]]
    rights = {(g, r, v) for rule in rules for g in rule["apiGroups"] for r in rule["resources"] for v in rule["verbs"]}
    assert rights == {right[1:] for right in granted("advisor")}
    assert not any("configmaps" in rule["resources"] for rule in permissions["rules"])
    pod = manifests.pod_of(kustomized("advisor")["Deployment", NAME, NAME])
    pod["containers"][0] |= {
        "image": IMAGE,
        "args": ["run"],
        "env": [{"name": "GPU_AUTOSCALE_DRY_RUN", "value": "true"}],
    }
    assert deployment["spec"]["template"]["spec"] == pod

    furnish(plane)
    plane.namespace(NAME)
    metadata = {"name": NAME, "namespace": NAME, "labels": {"olm.owner": olm.VERSIONED}}
    made = plane.create({"kind": "Deployment", "metadata": metadata, "spec": deployment["spec"]})
    assert "GPU_AUTOSCALE_DRY_RUN" in typed("install", "--scaler")
    assert plane.get("Deployment", NAME, NAME)["spec"] == made["spec"]
    assert plane.list("ValidatingAdmissionPolicy")
    until("the right to scale", lambda: may(plane, "patch", "machine.openshift.io", "machinesets", MACHINE_API))
    assert "Remove it from OLM" in typed("uninstall", "--yes", "--no-wait", status=2)


def test_uninstall_leaves_the_mark_of_a_machine_that_is_about_to_go(plane, typed, tmp_path):
    furnish(plane)
    taints = [{"key": "gpu-autoscale.io/removing", "effect": "NoSchedule"}, objects.GPU_TAINT]
    for name, replicas in (("lowered", 0), ("only-marked", 1)):
        plane.create(objects.machine_set(name, FOUR_GPUS, "us-east-1a", replicas))
        plane.create(objects.node(name, WORKER, taints=taints))
        metadata = {"name": name, "namespace": MACHINE_API, "labels": {objects.SET_LABEL: name}}
        metadata["annotations"] = {DELETE_MARK: "gpu-autoscale.io"}
        plane.create({"kind": "Machine", "metadata": metadata, "spec": {}, "status": {"nodeRef": {"name": name}}})
    typed("install", "--image", IMAGE, "--no-wait")
    said = typed("uninstall", "--yes", "--no-wait", "--save", "saved.yaml")
    assert [each["metadata"]["name"] for each in plane.list("Machine") if each["metadata"].get("annotations")] == [
        "lowered"
    ]
    assert [taints[0] in plane.get("Node", name)["spec"]["taints"] for name in ("lowered", "only-marked")] == [
        True,
        False,
    ]
    assert "Still billed, and now scaled by nothing: lowered and only-marked" in said
    assert "exists" in typed("uninstall", "--yes", "--save", "saved.yaml", status=2)


def drilling(cluster, folder, *flags):
    command = [*COMMAND, "drill", "tuning", "--yes", "-n", "tuning", "--save", folder / "result.txt", *flags]
    environment = {"KUBECONFIG": str(cluster.plane.admin)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_drills_beside_running_work_and_then_uninstall(cluster, typed, tmp_path):
    story = cluster.story("tuning")
    hardware = story.machine_set()
    typed("install", "--image", IMAGE, "--scaler", "--no-wait")
    scaler = start_installed(cluster)
    assert "Waiting for it to lead" in typed("install")
    cluster.plane.delete("GPUPool", "g5-12xlarge")
    busy = story.busy_node(hourlyPrice=6, mode="GrowOnly")
    assert "would not give the node back" in typed("drill", "tuning", "--yes", status=2)
    story.edit_pool(mode="Scale")
    assert "At 6.00 an hour" in typed("drill", "tuning", status=2)

    with drilling(cluster, tmp_path) as drill:
        end_the_check(story, "Succeeded")
        assert drill.wait(120) == 0, drill.stdout.read()
    assert (tmp_path / "result.txt").read_text().startswith("Passed")
    assert (story.machines_created(), list(story.machines())) == ({"a": 2}, [busy])

    with drilling(cluster, tmp_path) as drill:
        end_the_check(story, "Failed")
        assert drill.wait(120) == 1
    assert (tmp_path / "result.txt").read_text().startswith("Failed in stage Check")
    story.until_machines(1)

    hardware.stops_before = "driver"
    with drilling(cluster, tmp_path) as drill:
        next(line for line in drill.stdout if "installing its driver" in line)
        drill.send_signal(signal.SIGINT)
        assert drill.wait(60) == 1
    assert (tmp_path / "result.txt").read_text().startswith("Interrupted")
    assert [each["metadata"]["name"] for each in story.pods()] == ["job"]
    story.until_machines(1)

    scaler.terminate()
    typed("uninstall", "--yes", "--no-wait", "--save", "saved.yaml")
    assert (story.traces(), story.node_of("job")) == ([], busy)
    assert yaml.safe_load((tmp_path / "saved.yaml").read_text())["items"][0]["spec"]["mode"] == "Scale"
    assert "tuning" in typed("report", "--snapshot", "saved.yaml", "--no-replay")
