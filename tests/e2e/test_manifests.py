"""What is installed, judged by the real kustomize, admission and audit log."""

import subprocess

import pytest
import yaml

from gpu_autoscale.codec.kinds import KINDS
from tests.e2e.rig import objects, sharing
from tests.e2e.rig.client import RequestFailed
from tests.e2e.rig.cloud import furnish
from tests.e2e.rig.hardware import WORKER
from tests.e2e.rig.scaler import COMMAND, NAME
from tests.tools import ROOT, binary, until

ACCOUNT = f"system:serviceaccount:{NAME}:{NAME}"


def printed(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def by_identity(text):
    return {(d["kind"], d["metadata"].get("namespace"), d["metadata"]["name"]): d for d in yaml.safe_load_all(text)}


def kustomized(flavour):
    return by_identity(printed(binary("kubectl"), "kustomize", ROOT / "manifests" / flavour))


def granted(flavour):
    """Each (namespace, group, resource, verb) that the service account has. None stands for every namespace."""
    documents = kustomized(flavour)
    bindings = [d for d in documents.values() if any(s["kind"] == "ServiceAccount" for s in d.get("subjects", []))]
    return {
        (namespace, group, resource, verb)
        for binding in bindings
        for namespace in [binding["metadata"].get("namespace")]
        for rule in documents[binding["roleRef"]["kind"], namespace, binding["roleRef"]["name"]]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def asked(cluster, rights):
    """The same for what it has asked for, counting a request in one namespace under a cluster-wide right."""
    found = set()
    for request in cluster.requests():
        target = request.get("objectRef")
        if target and target["resource"] != "selfsubjectaccessreviews":  # everyone may ask about their own rights
            resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
            what = (target.get("apiGroup", ""), resource, request["verb"])
            found.add((None, *what) if (None, *what) in rights else (target.get("namespace"), *what))
    return found


def may(plane, verb, group, resource, namespace=None, user=ACCOUNT, groups=()):
    attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
    review = {"spec": {"user": user, "groups": list(groups), "resourceAttributes": attributes}}
    return plane.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]


@pytest.mark.parametrize(
    ("flavour", "flags"),
    [
        ("scaler", []),
        ("advisor", ["--advisor"]),
        ("scaler-without-policies", ["--no-admission-policies"]),
        ("cluster-api", ["--cluster-api", "openshift-cluster-api"]),
    ],
)
def test_the_command_prints_what_kustomize_builds(flavour, flags):
    assert by_identity(printed(*COMMAND, "manifests", *flags)) == kustomized(flavour)


def test_the_scaler_has_the_rights_that_it_uses_and_no_others(cluster):
    for kind in KINDS:
        if kind.optional and kind.group not in ("resource.k8s.io", "storage.k8s.io", "scheduling.k8s.io", "batch"):
            cluster.plane.define(
                kind.api_version(), kind.name, kind.plural, kind.name not in ("KubeletConfig", "GPUCluster")
            )
    cluster.install().start()
    story = cluster.story("everything")
    story.machine_set()
    story.busy_node(hourlyPrice=5)
    sharing.request_capacity(story, "train", 1, sharing.CHECK)
    story.plane.create(objects.workload("Deployment", "cpu-pod", story.name, story.pod_spec(0)))
    story.until("the CPU pod", lambda: [pod["status"]["phase"] for pod in story.pods()] == ["Running"] * 2)
    story.until("an answer", lambda: sharing.answers(story, "train"))
    story.plane.delete("ProvisioningRequest", "train", story.name)
    story.cloud.create(objects.node("elsewhere", WORKER, labels=story.selector))
    story.finish("job")
    story.until_machines(0)

    rights = granted("scaler")
    # Server-side apply is logged as a patch, and needs create too. The record's parts are deleted only when it is old.
    not_logged = {(None, "gpu-autoscale.io", "gpuhistories", "create"), (NAME, "", "configmaps", "delete")}
    assert asked(cluster, rights) | not_logged == rights


def test_the_advisor_may_write_only_its_own_reports():
    writes = {resource for _, _, resource, verb in granted("advisor") if verb not in ("get", "list", "watch")}
    assert writes == {"gpupools/status", "gpuhistories", "events", "leases", "configmaps"}


def test_install_change_and_uninstall_without_a_checkout(plane):
    furnish(plane)
    plane.create(objects.node("gpu-node", WORKER, labels={"nvidia.com/gpu.present": "true"}))
    scaler = printed(*COMMAND, "manifests", "--image", "registry.example.com/gpu-autoscale:1")
    plane.kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=scaler)

    def placed():
        return [pod for pod in plane.list("Pod", NAME) if pod["spec"].get("nodeName")]

    until("the restricted Pod Security level to admit both replicas", lambda: len(placed()) == 2)
    running = {(pod["spec"]["nodeName"], pod["spec"]["containers"][0]["image"]) for pod in placed()}
    assert running == {("worker", "registry.example.com/gpu-autoscale:1")}
    with pytest.raises(RequestFailed, match='violates PodSecurity \\\\"restricted'):
        plane.create({"kind": "Pod", "metadata": {"name": "lax", "namespace": NAME}, "spec": objects.pod_spec(0)})

    plane.established("gpupools.gpu-autoscale.io")
    plane.kubectl("apply", "-k", ROOT / "manifests/examples")
    pools = {pool["metadata"]["name"]: pool["spec"] for pool in plane.list("GPUPool")}
    assert {name: (spec["mode"], spec.get("steer")) for name, spec in pools.items()} == {
        "tuning": ("Advise", None),
        "serving": ("Advise", False),
    }

    viewer = {"user": "someone", "groups": ["gpu-autoscale-viewers"]}
    refused = [kind for kind in KINDS if not may(plane, "list", kind.group, kind.plural, kind.namespace, **viewer)]
    assert [kind.namespace for kind in refused] == ["nvidia-gpu-operator"]
    assert not may(plane, "list", "", "configmaps", "default", **viewer)
    assert not may(plane, "get", "", "configmaps", "nvidia-gpu-operator", **viewer)
    assert not may(plane, "list", "", "configmaps", "default")

    assert may(plane, "patch", "", "nodes")
    plane.kubectl("apply", "-f", "-", stdin=printed(*COMMAND, "manifests", "--advisor"))
    until("the advisor to lose the scaler's rights", lambda: not may(plane, "patch", "", "nodes"))
    plane.kubectl("delete", "--wait=false", "-f", "-", stdin=scaler)
    assert not [role for role in plane.list("ClusterRole") + plane.list("Role") if NAME in role["metadata"]["name"]]
