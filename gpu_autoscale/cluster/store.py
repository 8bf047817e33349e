"""The decoded objects of one kind, kept by a watch and by our own writes."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.raw_json import UNDECODABLE, readable_part
from gpu_autoscale.codec.snapshot import decode_object

Key = tuple[str, str]  # namespace and name
OnChange = Callable[[Kind, Any, Any], None]  # the object before and after; None where there is none


class _Identity(msgspec.Struct, rename="camel", gc=False):
    namespace: str = ""
    name: str = ""
    resource_version: str = ""


class _Head(msgspec.Struct, gc=False):
    metadata: _Identity


_decode_head = msgspec.json.Decoder(_Head).decode


def _head(raw: Json) -> _Head:
    try:
        return _decode_head(raw)
    except UNDECODABLE:
        return msgspec.convert(readable_part(raw), _Head)


def identity_of(raw: Json) -> tuple[str, str, str]:
    """Its namespace, name and resource version."""
    meta = _head(raw).metadata
    return meta.namespace, meta.name, meta.resource_version


def _order(resource_version: str) -> int:
    """Within one kind, the API server's resource versions are increasing integers."""
    return int(resource_version) if resource_version.isdecimal() else 0


class WatchStore:
    """An object that we wrote, or read live, is kept until the watch has caught up with its resource version.

    So no plan sees a MachineSet as it was before our own scale-up, and no machine is added twice.
    """

    def __init__(self, kind: Kind, on_change: OnChange) -> None:
        self.kind = kind
        self.version = ""  # the API version that the cluster serves
        self.position = ""  # the resource version that the watch has reached
        self._on_change = on_change
        self._lock = threading.Lock()
        self._objects: dict[Key, Any] = {}
        self._ahead: dict[Key, int] = {}  # the versions of objects that are newer than the watch

    def values(self) -> list[Any]:
        with self._lock:
            return list(self._objects.values())

    def get(self, namespace: str, name: str) -> Any:
        return self._objects.get((namespace, name))

    def replace(self, items: Iterable[Json], position: Callable[[], str]) -> None:
        """Take a whole listing, whose `position` is known once it has been read."""
        with self._lock:
            superseded = dict(self._ahead)  # the listing is newer than these, even if etcd was restored meanwhile
        listed = {}
        for raw in items:
            meta = _head(raw).metadata
            key, decoded = (meta.namespace, meta.name), decode_object(self.kind, raw)
            known = self._objects.get(key)
            listed[key] = known if known == decoded else decoded
        with self._lock:
            self.position = position()
            reached = _order(self.position)
            self._ahead = {key: at for key, at in self._ahead.items() if at > reached and superseded.get(key) != at}
            for key in self._objects.keys() - listed.keys() - self._ahead.keys():
                self._set(key, None)
            for key, decoded in listed.items():
                if key not in self._ahead:
                    self._set(key, decoded)

    def observe(self, event: str, raw: Json) -> None:
        """Take an event from the watch."""
        meta = _head(raw).metadata
        key = (meta.namespace, meta.name)
        decoded = decode_object(self.kind, raw) if event in ("ADDED", "MODIFIED") else None
        with self._lock:
            self.position = meta.resource_version or self.position
            if event != "BOOKMARK" and _order(meta.resource_version) >= self._ahead.get(key, 0):
                self._ahead.pop(key, None)
                self._set(key, decoded)

    def put(self, raw: Json) -> None:
        """Take an object from the answer to a write or a live read, unless the watch has already passed it."""
        meta = _head(raw).metadata
        key, version = (meta.namespace, meta.name), _order(meta.resource_version)
        decoded = decode_object(self.kind, raw)
        with self._lock:
            if version > max(_order(self.position), self._ahead.get(key, 0)):
                self._ahead[key] = version
                self._set(key, decoded)

    def _set(self, key: Key, decoded: Any) -> None:
        before = self._objects.get(key)
        if before == decoded:
            return
        if decoded is None:
            del self._objects[key]
        else:
            self._objects[key] = decoded
        self._on_change(self.kind, before, decoded)
