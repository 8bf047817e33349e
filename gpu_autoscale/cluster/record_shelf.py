"""The record's objects in the cluster."""

from collections.abc import Callable
from contextlib import suppress

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.record import COPY, COPY_NAME, LABEL, PART, copy_object, decode_stored_part, part_object
from gpu_autoscale.codec.plugin.reports import decode_lease
from gpu_autoscale.model.evidence import Leader
from gpu_autoscale.record.keeper import OPEN


class ConfigMapShelf:
    def __init__(self, api: Api, namespace: str, before_write: Callable[[], None] = lambda: None) -> None:
        self._api, self._namespace, self._before_write = api, namespace, before_write
        self._version = ""  # of the open object

    def read_all(self) -> dict[str, bytes]:
        parts = list(map(decode_stored_part, Listing(self._api, PART, self._namespace, label_selector=LABEL)))
        self._version = next((each.metadata.resource_version for each in parts if each.metadata.name == OPEN), "")
        return {each.metadata.name: each.data for each in parts}

    def read(self, name: str) -> bytes:
        return decode_stored_part(self._api.get(PART.path(self._namespace, name))).data

    def add(self, name: str, data: bytes) -> None:
        self._send("POST", "", part_object(name, data, closed=True), unless=409)  # its name is a digest of its content

    def remove(self, name: str) -> None:
        self._send("DELETE", name, None, unless=404)

    def write_open(self, data: bytes) -> None:
        body = part_object(OPEN, data, closed=False, resource_version=self._version)
        answer = self._send("PUT", OPEN, body) if self._version else self._send("POST", "", body)
        self._version = decode_stored_part(answer).metadata.resource_version

    def write_copy(self, namespace: str, data: bytes) -> None:
        self._before_write()
        options = {"fieldManager": "gpu-autoscale", "force": "true"}
        path, apply = COPY.path(namespace, COPY_NAME), "application/apply-patch+yaml"
        self._api.send("PATCH", path, copy_object(data), content_type=apply, query=options)

    def leases(self) -> list[Leader]:
        found = []
        for name in (kinds.SCALER_LEASE, kinds.ADVISOR_LEASE):
            with suppress(ApiError):
                found.append(decode_lease(self._api.get(kinds.LEASE.path(self._namespace, name))))
        return found

    def _send(self, method: str, name: str, body: object, unless: int = 0) -> bytes:
        self._before_write()
        try:
            return self._api.send(method, PART.path(self._namespace, name), body)
        except ApiError as error:
            if not unless or error.status != unless:
                raise
            return b""
