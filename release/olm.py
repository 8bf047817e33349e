"""The OLM bundle and catalog, made from manifests/advisor. OLM takes no admission policy, so it brings no scaler."""

import base64
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpu_autoscale import __version__
from gpu_autoscale.cli.install.manifests import NAME, Document, examples, installation, pod_of
from gpu_autoscale.cli.output import as_yaml

CHANNEL, VERSIONED = "stable", f"{NAME}.v{__version__}"
_SUMMARY = "A GPU autoscaler and advisor for OpenShift"
_DESCRIPTION = f"""
Adds the node that a Pending GPU pod needs, gives idle nodes back, and explains each decision.

This installs the advisor, which changes no machine. Install it in the namespace `{NAME}`. Then run
`oc gpu-autoscale install`, which makes pools, and adds the alerts and the right to read MIG and sharing settings.

To make it the scaler, run `oc gpu-autoscale install --scaler`, and set `GPU_AUTOSCALE_DRY_RUN` to `false` in the
Subscription.
""".strip()
_ICON = (
    b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path fill="#16866b" '
    b'd="M1 10h4v5H1zM6 6h4v9H6zM11 1h4v14h-4z"/></svg>'
)
_FEATURES = "disconnected fips-compliant proxy-aware tls-profiles token-auth-aws token-auth-azure token-auth-gcp"
_LABELS = {
    "operators.operatorframework.io.bundle.mediatype.v1": "registry+v1",
    "operators.operatorframework.io.bundle.manifests.v1": "manifests/",
    "operators.operatorframework.io.bundle.metadata.v1": "metadata/",
    "operators.operatorframework.io.bundle.package.v1": NAME,
    "operators.operatorframework.io.bundle.channels.v1": CHANNEL,
    "operators.operatorframework.io.bundle.channel.default.v1": CHANNEL,
    "com.redhat.openshift.versions": "v4.17",
}
_WIDGETS = {"integer": "number", "number": "number", "boolean": "booleanSwitch", "string": "text"}


def bundle(image: str) -> list[Document]:
    """The ClusterServiceVersion, and the objects that ride along."""
    found = installation(advisor=True, image=image, gpu_operator_namespace="")
    own = {(each["kind"], each["metadata"]["name"]): each for each in found}
    deployment = own.pop(("Deployment", NAME))
    # A bundle reaches no other namespace, so the right to read machines is for the whole cluster. Our own Roles stay
    # objects of their own: as `permissions`, OLM would widen them to every namespace.
    rules = [*own.pop(("ClusterRole", NAME))["rules"], *own.pop(("Role", f"{NAME}-machines"))["rules"]]
    for key in (
        ("Namespace", NAME),
        ("ServiceAccount", NAME),
        ("ClusterRoleBinding", NAME),
        ("RoleBinding", f"{NAME}-machines"),
    ):
        del own[key]
    for each in own.values():
        each["metadata"].pop("namespace", None)
    container = pod_of(deployment)["containers"][0]
    container["args"].remove("--dry-run")  # a flag would outrank the Subscription's variable
    container["env"] = [{"name": "GPU_AUTOSCALE_DRY_RUN", "value": "true"}]
    strategy = {
        "clusterPermissions": [{"serviceAccountName": NAME, "rules": rules}],
        "deployments": [{"name": NAME, "label": deployment["metadata"]["labels"], "spec": deployment["spec"]}],
    }
    crds = [each for each in own.values() if each["kind"] == "CustomResourceDefinition"]
    return [_cluster_service_version(image, strategy, crds), *own.values()]


def _cluster_service_version(image: str, strategy: Document, crds: list[Document]) -> Document:
    annotations = {
        "alm-examples": json.dumps(examples()),
        "capabilities": "Seamless Upgrades",
        "categories": "AI/Machine Learning,OpenShift Optional",
        "containerImage": image,
        "createdAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "description": _SUMMARY,
        "olm.skipRange": f"<{__version__}",
        "operatorframework.io/suggested-namespace": NAME,
        "operators.operatorframework.io/internal-objects": json.dumps(["gpuhistories.gpu-autoscale.io"]),
        **{
            f"features.operators.openshift.io/{each}": json.dumps(each in ("disconnected", "proxy-aware"))
            for each in _FEATURES.split()
        },
    }
    modes = ("OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces")
    spec = {
        "displayName": NAME,
        "description": _DESCRIPTION,
        "version": __version__,
        "minKubeVersion": "1.30.0",
        "provider": {"name": NAME},
        "icon": [{"base64data": base64.b64encode(_ICON).decode(), "mediatype": "image/svg+xml"}],
        "keywords": ["gpu", "autoscaler", "machineset"],
        "installModes": [{"type": each, "supported": each == "AllNamespaces"} for each in modes],
        "install": {"strategy": "deployment", "spec": strategy},
        "customresourcedefinitions": {"owned": list(map(_owned, crds))},
        "relatedImages": [{"name": NAME, "image": image}],
    }
    metadata = {"name": VERSIONED, "annotations": annotations}
    return {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": metadata,
        "spec": spec,
    }


def _owned(crd: Document) -> Document:
    [version], kind = crd["spec"]["versions"], crd["spec"]["names"]["kind"]
    schema = version["schema"]["openAPIV3Schema"]
    owned = {"name": crd["metadata"]["name"], "kind": kind, "version": version["name"], "displayName": kind}
    owned["description"] = schema["description"]
    if "spec" not in schema["properties"]:
        return owned
    conditions = {
        "path": "conditions",
        "displayName": "Conditions",
        "x-descriptors": ["urn:alm:descriptor:io.kubernetes.conditions"],
    }
    return owned | {"specDescriptors": list(_form(schema["properties"]["spec"])), "statusDescriptors": [conditions]}


def _form(spec: Document) -> Iterator[Document]:
    """Lists and maps go under Advanced, apart from the one that most pools need."""
    for name, field in spec["properties"].items():
        widgets = [f"select:{each}" for each in field.get("enum", ())] or [_WIDGETS.get(field["type"], "advanced")]
        yield {
            "path": name,
            "displayName": re.sub("(?<=[a-z])(?=[A-Z])", " ", name[0].upper() + name[1:]),
            "description": field["description"],
            "x-descriptors": [
                f"urn:alm:descriptor:com.tectonic.ui:{each}" for each in widgets if name != "machineSets"
            ],
        }


def write_bundle(folder: Path, image: str) -> None:
    for part in ("manifests", "metadata"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for each in bundle(image):
        (folder / "manifests" / f"{each['metadata']['name']}.{each['kind'].lower()}.yaml").write_text(as_yaml([each]))
    (folder / "metadata/annotations.yaml").write_text(as_yaml([{"annotations": _LABELS}]))
    lines = ["FROM scratch", *(f'LABEL {key}="{value}"' for key, value in _LABELS.items())]
    (folder / "Containerfile").write_text(
        "\n".join([*lines, "COPY manifests /manifests/", "COPY metadata /metadata/", ""])
    )


def write_catalog(folder: Path, image: str, bundle_image: str, opm_image: str) -> None:
    """One bundle, which replaces every earlier one. `oc-mirror` copies the images that it lists."""
    csv = bundle(image)[0]
    spec, annotations = csv["spec"], csv["metadata"]["annotations"]
    shown = {key: spec[key] for key in ("displayName", "description", "installModes", "keywords", "provider")}
    shown |= {"annotations": annotations, "crdDescriptions": spec["customresourcedefinitions"]}
    properties: list[dict[str, Any]] = [
        {"type": "olm.package", "value": {"packageName": NAME, "version": __version__}},
        {"type": "olm.csv.metadata", "value": shown},
        *(
            {
                "type": "olm.gvk",
                "value": {"group": "gpu-autoscale.io", "kind": each["kind"], "version": each["version"]},
            }
            for each in spec["customresourcedefinitions"]["owned"]
        ),
    ]
    related = [*spec["relatedImages"], {"name": "", "image": bundle_image}]
    entry = {"name": VERSIONED, "skipRange": annotations["olm.skipRange"]}
    documents = [
        {"schema": "olm.package", "name": NAME, "defaultChannel": CHANNEL, "icon": spec["icon"][0]},
        {"schema": "olm.channel", "package": NAME, "name": CHANNEL, "entries": [entry]},
        {"schema": "olm.bundle", "package": NAME, "name": VERSIONED, "image": bundle_image}
        | {"properties": properties, "relatedImages": related},
    ]
    (folder / "configs" / NAME).mkdir(parents=True, exist_ok=True)
    (folder / "configs" / NAME / "catalog.yaml").write_text(as_yaml(documents))
    lines = (
        f"FROM {opm_image}",
        "COPY configs /configs",
        'RUN ["/bin/opm", "serve", "/configs", "--cache-dir=/tmp/cache", "--cache-only"]',
        "LABEL operators.operatorframework.io.index.configs.v1=/configs",
        'ENTRYPOINT ["/bin/opm"]',
        'CMD ["serve", "/configs", "--cache-dir=/tmp/cache"]',
    )
    (folder / "Containerfile").write_text("\n".join([*lines, ""]))


def subscription(catalog_image: str) -> list[Document]:
    def named(version: str, kind: str, namespace: str, **spec: object) -> Document:
        metadata = {"name": NAME, "namespace": namespace}
        return {"apiVersion": f"operators.coreos.com/{version}", "kind": kind, "metadata": metadata, "spec": spec}

    market = "openshift-marketplace"
    return [
        installation(advisor=True, image=None, gpu_operator_namespace="")[0],  # the namespace
        named("v1alpha1", "CatalogSource", market, sourceType="grpc", image=catalog_image, displayName=NAME),
        named("v1", "OperatorGroup", NAME),
        named("v1alpha1", "Subscription", NAME, name=NAME, channel=CHANNEL, source=NAME, sourceNamespace=market),
    ]


def image_set(catalog_image: str) -> Document:
    operators = [{"catalog": catalog_image, "packages": [{"name": NAME}]}]
    return {
        "apiVersion": "mirror.openshift.io/v2alpha1",
        "kind": "ImageSetConfiguration",
        "mirror": {"operators": operators},
    }
