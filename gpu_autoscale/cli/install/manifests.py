"""The files of manifests/, put together as kustomize would. Ours only list files and append to lists."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from gpu_autoscale.codec.kinds import GPU_OPERATOR
from gpu_autoscale.model.errors import UserError

Document = dict[str, Any]

PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the checkout's other files inside the package.
SOURCE = PACKAGE / "source" if (PACKAGE / "source").is_dir() else PACKAGE.parent
_FOLDER = SOURCE / "manifests"
NAME = "gpu-autoscale"
GPU_CONFIG_ROLE, _MACHINE_API_ROLE = f"{NAME}-gpu-config", f"{NAME}-machines"
_MANAGEMENT_MOUNT = "/etc/gpu-autoscale/management"
_RBAC = "rbac.authorization.k8s.io"


def installation(
    *,
    advisor: bool,
    image: str | None,
    gpu_operator_namespace: str,
    policies: bool = True,
    machine_api: bool = True,
    cluster_api_namespaces: Sequence[str] = (),
    hosted: bool = False,
) -> list[Document]:
    """Everything to apply, in an order that works. An empty namespace means that there is no GPU Operator."""
    documents = []
    scaler = "scaler" if policies else "scaler-without-policies"
    for document in _build(_FOLDER / ("advisor" if advisor else scaler)):
        if document["kind"] == "Deployment":
            _configure(pod_of(document), image, hosted)
        if document["kind"] == "NetworkPolicy" and hosted:  # it finds the management cluster by name
            dns = [{"protocol": protocol, "port": port} for port in (53, 5353) for protocol in ("UDP", "TCP")]
            document["spec"]["egress"].append({"ports": dns})
        if document["metadata"]["name"] == _MACHINE_API_ROLE and not machine_api:
            continue
        if document["metadata"]["name"] == GPU_CONFIG_ROLE:
            if not gpu_operator_namespace:
                continue
            document["metadata"]["namespace"] = gpu_operator_namespace
        documents.append(document)
    for namespace in dict.fromkeys(cluster_api_namespaces):
        documents += _cluster_api_rights(namespace, advisor)
    return documents


def management_installation(
    namespace: str, hosted_cluster: str, node_pools: Sequence[str], *, advisor: bool, policies: bool
) -> list[Document]:
    """An account on a management cluster that may scale these NodePools, and read their hosted cluster's Machines."""
    # HyperShift's name for the namespace of the control plane. The account lives there, so it goes with its cluster.
    control_plane = f"{namespace}-{hosted_cluster.replace('.', '-')}"
    account = {"kind": "ServiceAccount", "name": NAME, "namespace": control_plane}
    scale = {
        "apiGroups": ["hypershift.openshift.io"],
        "resources": ["nodepools"],
        "resourceNames": list(dict.fromkeys(node_pools)),
        "verbs": ["list", "watch"] if advisor else ["list", "watch", "patch"],
    }
    read = {"apiGroups": ["cluster.x-k8s.io"], "resources": ["machines"], "verbs": ["list", "watch"]}
    documents = _policies_for(control_plane) if policies and not advisor else []
    return [
        *documents,
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME, "namespace": control_plane}},
        *_grant(account, scale, f"{NAME}-{hosted_cluster}", namespace),
        *_grant(account, read, NAME, control_plane),
    ]


def reclaim_installation(image: str | None) -> list[Document]:
    return _with_image(_build(_FOLDER / "reclaim"), image)


def ui_installation(image: str | None, domain: str, secrets: Mapping[str, str]) -> list[Document]:
    login = (_FOLDER / "ui" / "login.yaml").read_text()
    values = {"DOMAIN": domain, "CLIENT_SECRET": secrets["client-secret"], "COOKIE_SECRET": secrets["cookie-secret"]}
    filled = re.sub("|".join(values), lambda found: json.dumps(values[found[0]])[1:-1], login)
    return [*yaml.safe_load_all(filled), *_with_image(_build(_FOLDER / "ui"), image)]


def monitoring_installation(gpu_operator_namespace: str) -> list[Document]:
    documents = _build(_FOLDER / "monitoring")
    for document in documents:
        if document["metadata"]["namespace"] == GPU_OPERATOR and gpu_operator_namespace:
            document["metadata"]["namespace"] = gpu_operator_namespace
    return documents


def examples() -> list[Document]:
    return _build(_FOLDER / "examples")


def pod_of(document: Document) -> Document:
    """The pod spec of a Deployment or a CronJob. Empty for any other kind."""
    if document["kind"] not in ("Deployment", "CronJob"):
        return {}
    spec = document["spec"]["jobTemplate"]["spec"] if document["kind"] == "CronJob" else document["spec"]
    pod: Document = spec["template"]["spec"]
    return pod


def check_image(image: str | None) -> None:
    if image is not None and (not re.fullmatch(r"[A-Za-z0-9][\w.\-/:@]{0,511}", image, re.ASCII) or "://" in image):
        cure = "Write it as REGISTRY/NAME:TAG or NAME@DIGEST."
        raise UserError(f"--image {image!r} is not an image reference.", cure)


def _with_image(documents: list[Document], image: str | None) -> list[Document]:
    for pod in filter(None, map(pod_of, documents)):
        _configure(pod, image, hosted=False)
    return documents


def _configure(pod: Document, image: str | None, hosted: bool) -> None:
    container = pod["containers"][0]
    if image:
        container["image"] = image
    if not hosted:
        return
    # The whole Secret is mounted, because the kubelet does not update a subPath when the Secret is rotated.
    # /tmp is for the certificates in the kubeconfig, which the client library writes out to files.
    container["args"].append(f"--management-kubeconfig={_MANAGEMENT_MOUNT}/kubeconfig")
    container["volumeMounts"] = [
        {"name": "management", "mountPath": _MANAGEMENT_MOUNT, "readOnly": True},
        {"name": "tmp", "mountPath": "/tmp"},
    ]
    pod["volumes"] = [
        {"name": "management", "secret": {"secretName": f"{NAME}-management"}},
        {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}},
    ]


def _cluster_api_rights(namespace: str, advisor: bool) -> list[Document]:
    role, binding = _build(_FOLDER / "cluster-api" / "rbac.yaml")
    role["metadata"]["namespace"] = binding["metadata"]["namespace"] = namespace
    if advisor:
        role["rules"] = [rule for rule in role["rules"] if "patch" not in rule["verbs"]]
    return [role, binding]


def _policies_for(namespace: str) -> list[Document]:
    """Each hosted cluster's account has policies of its own, so that uninstalling one frees no other."""
    documents = _build(_FOLDER / "scaler" / "admission-policy.yaml")
    for document in documents:
        name = document["metadata"]["name"] = f"{document['metadata']['name']}-{namespace}"
        if document["kind"] == "ValidatingAdmissionPolicyBinding":
            document["spec"]["policyName"] = name
        else:
            only_this_account = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{NAME}'"
            document["spec"]["matchConditions"][0]["expression"] = only_this_account
    return documents


def _grant(account: Document, rule: Document, name: str, namespace: str) -> list[Document]:
    common = {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": {"name": name, "namespace": namespace}}
    reference = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    return [common | {"rules": [rule]}, common | {"kind": "RoleBinding", "roleRef": reference, "subjects": [account]}]


def _build(path: Path) -> list[Document]:
    if path.is_file():
        return list(yaml.safe_load_all(path.read_bytes()))
    kustomization = yaml.safe_load((path / "kustomization.yaml").read_bytes())
    documents = [document for resource in kustomization["resources"] for document in _build(path / resource)]
    for patch in kustomization.get("patches", []):
        target = next(d for d in documents if {"kind": d["kind"], "name": d["metadata"]["name"]} == patch["target"])
        for operation in yaml.safe_load(patch["patch"]):
            _append(target, operation["path"], operation["value"])
    for generated in kustomization.get("configMapGenerator", []):
        metadata = {key: generated[key] for key in ("name", "namespace")} | {"labels": generated["options"]["labels"]}
        data = {key: (path / file).read_text() for key, file in (each.split("=") for each in generated["files"])}
        documents.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    return documents


def _append(place: Any, pointer: str, value: object) -> None:
    for step in pointer.removesuffix("/-").split("/")[1:]:
        place = place[int(step) if isinstance(place, list) else step]
    place.append(value)
