"""The objects that the record is stored in: ConfigMaps in our namespace, and a GPUHistory in each project."""

from typing import Any

from gpu_autoscale.codec.kinds import HOME, Kind
from gpu_autoscale.codec.meta import Wire, decoder

LABEL = "gpu-autoscale.io/record"
COPY_NAME = "gpu-autoscale"
_KEY = "record.json.gz"


class _Identity(Wire):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class StoredPart(Wire):
    metadata: _Identity
    binary_data: dict[str, bytes] = {}
    record: bytes = b""

    @property
    def data(self) -> bytes:
        return self.record or self.binary_data.get(_KEY, b"")


decode_stored_part = decoder(StoredPart)
PART = Kind("ConfigMap", "", ("v1",), "configmaps", decode_stored_part, HOME)
COPY = Kind("GPUHistory", "gpu-autoscale.io", ("v1alpha1",), "gpuhistories", decode_stored_part, optional=True)


def part_object(name: str, data: bytes, *, closed: bool, resource_version: str = "") -> dict[str, Any]:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "gpu-autoscale", LABEL: ""}}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata | ({"resourceVersion": resource_version} if resource_version else {}),
        "immutable": closed,
        "binaryData": {_KEY: data},
    }


def copy_object(data: bytes) -> dict[str, Any]:
    return {"apiVersion": COPY.api_version(), "kind": COPY.name, "metadata": {"name": COPY_NAME}, "record": data}
