"""What `install` is to apply: the manifests, fitted to this cluster and to the choices of an earlier install."""

import base64
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from gpu_autoscale.cli.install import image as built
from gpu_autoscale.cli.install import manifests
from gpu_autoscale.cli.install.manifests import GPU_CONFIG_ROLE, NAME, Document, pod_of
from gpu_autoscale.cluster.objects import Objects, manager_of, reference
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init.selection import gpu_node_groups, pooled
from gpu_autoscale.model.errors import UserError

RBAC = "rbac.authorization.k8s.io/v1"
DEPLOYMENT, UI = (reference("apps/v1", "Deployment", name, NAME) for name in (NAME, f"{NAME}-ui"))
_RECLAIM = reference("batch/v1", "CronJob", f"{NAME}-reclaim", NAME)
_POLICY = reference("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", f"{NAME}-spec")
DRY_RUN = "--dry-run"


class Flags(NamedTuple):
    image: str | None = None
    scaler: bool = False
    ui: bool = False
    reclaim: bool = False


class Wanted:
    def __init__(self, objects: Objects, analysis: Analysis, flags: Flags) -> None:
        self._objects, self._analysis, self._flags = objects, analysis, flags
        self.running = objects.get(DEPLOYMENT)
        role = objects.get(reference(RBAC, "ClusterRole", NAME)) or {}
        was_scaler = any("pods/eviction" in rule.get("resources", ()) for rule in role.get("rules") or ())
        self.scaler = flags.scaler or was_scaler
        # A scaler that was installed without its policies may have a reason, such as a mutating webhook.
        self.policies = bool(objects.kind_of(_POLICY) and (flags.scaler or objects.get(_POLICY)))
        self.hosted = bool(objects.get(reference("v1", "Secret", f"{NAME}-management", NAME)))
        earlier = pod_of(self.running)["containers"][0]["image"] if self.running else ""
        is_ours = earlier.startswith(f"{built.REPOSITORY}:") and not manager_of(self.running)
        self.builds = not flags.image and (is_ours or not earlier)
        self.image = f"{built.REPOSITORY}:{built.tag()}" if self.builds else flags.image or earlier
        self.page = ""  # its address

    def documents(self) -> list[Document]:
        operator = self._analysis.snapshot.gpu_stack.namespace or next(self._namespaces_with(GPU_CONFIG_ROLE), "")
        documents = manifests.installation(
            advisor=not self.scaler,
            image=self.image,
            gpu_operator_namespace=operator or kinds.GPU_OPERATOR,
            policies=self.policies,
            cluster_api_namespaces=[*self._namespaces_with(f"{NAME}-cluster-api"), *self._cluster_api_namespaces()],
            hosted=self.hosted,
        )
        documents += manifests.monitoring_installation(operator)
        if self._flags.reclaim or self._objects.get(_RECLAIM):
            if not self._objects.kind_of(_POLICY):
                raise UserError("--reclaim needs admission policies, which OpenShift has from 4.17.", "Leave it out.")
            documents += manifests.reclaim_installation(self.image)
        if self._flags.ui or self._objects.get(UI):
            documents += self._ui()
        if self.builds:
            built.require_builds(self._objects)
            documents += built.build_objects()
        for document in documents:
            if document["kind"] == "NetworkPolicy":
                self._open_api_port(document["spec"]["egress"])
        return documents

    def keep_settings(self, document: Document, live: Document) -> None:
        """Applying leaves alone what others have added, such as variables. These fields it would replace."""
        if pod := pod_of(document):
            _keep(document["spec"], live["spec"], "replicas", "schedule")
            _keep(pod, pod_of(live), "affinity", "nodeSelector", "priorityClassName")
            own, theirs = pod["containers"][0], pod_of(live)["containers"][0]
            _keep(own, theirs, "resources")
            earlier = [each for each in theirs.get("args", ()) if each != DRY_RUN or not self._flags.scaler]
            names = {each.partition("=")[0] for each in earlier}
            mounted = [
                each for each in own["args"] if each.startswith("--management-") and each.partition("=")[0] not in names
            ]
            own["args"] = [*earlier, *mounted] if earlier else own["args"]
        elif document["kind"] == "NetworkPolicy":
            for side in ("ingress", "egress"):
                document["spec"][side] += [
                    each for each in live["spec"].get(side, ()) if each not in document["spec"][side]
                ]
        elif document["kind"].endswith("RoleBinding") and document["subjects"][0]["kind"] == "Group":
            document["subjects"] = live.get("subjects", [])

    def _namespaces_with(self, role: str) -> Iterator[str]:
        found = self._objects.find(reference(RBAC, "Role"), fieldSelector=f"metadata.name={role}")
        return (each["metadata"]["namespace"] for each in found)

    def _cluster_api_namespaces(self) -> Iterator[str]:
        analysis = self._analysis
        for group in (*gpu_node_groups(analysis), *filter(None, map(analysis.node_groups.get, pooled(analysis)))):
            api = api_of(group)
            if api.group_kind != kinds.MACHINE_SET and not api.in_management_cluster:
                yield api.locate(group.name)[0]
            elif group.handed_over:
                yield "openshift-cluster-api"

    def _open_api_port(self, egress: list[Document]) -> None:
        """A policy goes by the port behind the Service, which on some hosted clusters is neither of the usual two."""
        found = self._objects.get(reference("discovery.k8s.io/v1", "EndpointSlice", "kubernetes", "default")) or {}
        ports = ({"protocol": "TCP", "port": each["port"]} for each in found.get("ports") or ())
        egress += [{"ports": [port]} for port in ports if port not in egress[0]["ports"]]

    def _ui(self) -> list[Document]:
        ingress = self._objects.get(reference("config.openshift.io/v1", "Ingress", "cluster"))
        if not ingress or not self._objects.kind_of(reference("oauth.openshift.io/v1", "OAuthClient")):
            cause = "--ui needs OpenShift's own login and router, and a cluster with external OIDC has no such login."
            raise UserError(cause, "Leave it out. `oc gpu-autoscale ui` serves the page on your own machine.")
        stored = (self._objects.get(reference("v1", "Secret", f"{NAME}-ui", NAME)) or {}).get("data", {})
        keys = {name: secrets.token_hex(16) for name in ("client-secret", "cookie-secret")}
        keys |= {name: base64.b64decode(value).decode() for name, value in stored.items() if name in keys}
        documents = manifests.ui_installation(self.image, ingress["spec"]["domain"], keys)
        self.page = f"https://{NAME}.{ingress['spec']['domain']}/"
        # The release's own image needs no integrated registry.
        proxy = self._objects.get(reference("image.openshift.io/v1", "ImageStream", "oauth-proxy", "openshift")) or {}
        for tag in proxy.get("spec", {}).get("tags", ())[:1]:
            next(filter(None, map(pod_of, documents)))["containers"][1]["image"] = tag["from"]["name"]
        return documents


def _keep(own: Document, theirs: Document, *fields: str) -> None:
    for field in fields:
        if field in theirs:
            own[field] = theirs[field]
        else:
            own.pop(field, None)
