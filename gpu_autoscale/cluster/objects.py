"""Objects of any kind, as plain dictionaries: what `oc get`, `apply`, `patch` and `delete` do."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from gpu_autoscale.cluster.api import READ_TIMEOUT, Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import ObjectMeta
from gpu_autoscale.codec.node_groups.managers import tracked_by

Object = dict[str, Any]


def reference(api_version: str, kind: str, name: str = "", namespace: str = "") -> Object:
    """`GROUP/` as the version stands for the one that the cluster prefers."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def title(document: Object) -> str:
    meta = document["metadata"]
    return f"{document['kind']} {meta['name']}" + (f" in {meta['namespace']}" if meta.get("namespace") else "")


def manager_of(found: Object | None) -> str:
    """OLM or a GitOps tool, if one of them would undo a change."""
    meta = found["metadata"] if found else {}
    owners = [each["kind"] for each in meta.get("ownerReferences", ())]
    if "ClusterServiceVersion" in owners or any(key.startswith("olm.") for key in meta.get("labels", ())):
        return "OLM"
    return tracked_by(msgspec.convert(meta, ObjectMeta)) if meta else ""


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


class Objects:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._kinds: dict[tuple[str, str], Kind] = {}

    def kind_of(self, document: Object) -> Kind | None:
        """None where the cluster does not serve it."""
        key = api_version, _ = document["apiVersion"], document["kind"]
        if key not in self._kinds:
            group, _, version = api_version.rpartition("/")
            version = version or (self._get(f"/apis/{group}") or {}).get("preferredVersion", {}).get("version")
            served = self._get(f"/apis/{group}/{version}" if group else "/api/v1") if version else None
            for each in served["resources"] if served else ():
                if "/" not in each["name"]:
                    self._kinds[api_version, each["kind"]] = Kind(each["kind"], group, (version,), each["name"])
        return self._kinds.get(key)

    def get(self, document: Object) -> Object | None:
        return self._get(self.path(document)) if self.kind_of(document) else None

    def find(self, document: Object, **query: str) -> list[Object]:
        """Of its kind, in its namespace or else in all."""
        kind = self.kind_of(document)
        found = self._get(kind.path(document["metadata"].get("namespace", "")), **query) if kind else None
        items = found["items"] if found else ()
        return [{"apiVersion": kind.api_version(), "kind": kind.name, **each} for each in items if kind]

    def apply(self, document: Object, *, dry_run: bool = False) -> Object:
        query = {"fieldManager": "gpu-autoscale-install", "force": "true"} | ({"dryRun": "All"} if dry_run else {})
        return self._send("PATCH", document, document, content_type="application/apply-patch+yaml", query=query)

    def patch(self, document: Object, changes: Object) -> Object:
        return self._send("PATCH", document, changes)

    def delete(self, document: Object) -> None:
        try:
            self._send("DELETE", document, {"propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != 404:
                raise

    def path(self, document: Object) -> str:
        kind, meta = self.kind_of(document), document["metadata"]
        if kind is None:
            raise ApiError(404, f"This cluster does not serve {document['kind']}.")
        return kind.path(meta.get("namespace", ""), meta["name"])

    def _get(self, path: str, **query: str) -> Object | None:
        try:
            return dict(msgspec.json.decode(self.api.get(path, query)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _send(self, method: str, document: Object, body: Object, **options: Any) -> Object:
        return dict(
            msgspec.json.decode(self.api.send(method, self.path(document), body, timeout=READ_TIMEOUT, **options))
        )
