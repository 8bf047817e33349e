"""Who else writes a node group's replicas."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gpu_autoscale.codec.meta import ObjectMeta, Wire

_OUR_MANAGER = "gpu-autoscale"
_UNKNOWN_MANAGER = "unknown"  # the API server's name for a client that sent no user agent
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ALWAYS_IN_A_SPEC = {"template", "platform"}  # the latter in a NodePool's
_FLUX = "kustomize.toolkit.fluxcd.io/"
# By the start of the field manager's name.
_MANAGERS = {"argocd": "Argo CD", "kustomize-controller": "Flux", "helm-controller": "Flux", "hive": "Hive"}
_TRACKING_KEYS = {
    "hive.openshift.io/machine-pool": "Hive",
    "hive.openshift.io/managed": "Hive",
    f"{_FLUX}name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
}


class _Fields(Wire):
    spec: dict[str, Any] = msgspec.field(default_factory=dict, name="f:spec")


class ManagedFields(Wire):
    manager: str = ""
    operation: str = ""
    time: str = ""  # in UTC, so that the text sorts as the time does
    fields: _Fields = msgspec.field(default_factory=_Fields, name="fieldsV1")

    @property
    def owns_replicas(self) -> bool:
        return "f:replicas" in self.fields.spec

    @property
    def tool(self) -> str:
        return next((tool for prefix, tool in _MANAGERS.items() if self.manager.startswith(prefix)), "")


class ManagedMeta(ObjectMeta):
    managed_fields: list[ManagedFields] = []


def replicas_writer(meta: ManagedMeta) -> str:
    owners = [entry for entry in meta.managed_fields if entry.owns_replicas]
    writer = max(owners, key=lambda entry: entry.time).manager if owners else ""
    return "" if writer == _UNKNOWN_MANAGER else writer


def replicas_manager(meta: ManagedMeta) -> str:
    """The tool that would revert a change of replicas.

    When in doubt a tool is named, because a reverted scale-up can drain a busy node.
    """
    entries = meta.managed_fields
    tool = next((entry.tool for entry in entries if entry.tool and entry.owns_replicas), "")
    if tool:
        return tool
    tool = tracked_by(meta) or next((entry.tool for entry in entries if entry.tool), "")
    if tool == "Hive":
        return tool
    return "" if _applied_without_replicas(entries) or _last_applied_without_replicas(meta, tool) else tool


def tracked_by(meta: ObjectMeta) -> str:
    keys = meta.labels | meta.annotations
    tool = next((tool for key, tool in _TRACKING_KEYS.items() if keys.get(key, "false") != "false"), "")
    # Argo CD's tracking label before version 3. Helm charts set it too, and say that they did.
    if not tool and "app.kubernetes.io/instance" in keys and keys.get("app.kubernetes.io/managed-by") != "Helm":
        return "Argo CD"
    return tool


def _applied_without_replicas(entries: Sequence[ManagedFields]) -> bool:
    """The tool's server-side apply left replicas out. A later writer may instead have taken the field from it."""
    applied = max((entry.time for entry in entries if entry.tool and entry.operation == "Apply"), default=None)
    return applied is not None and all(
        entry.manager == _OUR_MANAGER or entry.time < applied for entry in entries if entry.owns_replicas
    )


def _last_applied_without_replicas(meta: ObjectMeta, tool: str) -> bool:
    """Argo CD's client-side apply keeps a copy of what Git says."""
    try:
        spec = msgspec.json.decode(meta.annotations.get(_LAST_APPLIED, ""))["spec"]
        return tool == "Argo CD" and bool(spec.keys() & _ALWAYS_IN_A_SPEC) and "replicas" not in spec
    except (msgspec.DecodeError, KeyError, TypeError, AttributeError, RecursionError):
        return False
