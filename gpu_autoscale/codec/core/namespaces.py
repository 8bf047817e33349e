"""Namespaces, whose labels pod affinity can select."""

from gpu_autoscale.codec.meta import Json, Wire, labels_of, object_decoder
from gpu_autoscale.model.base import Frozen, Labels


class Namespace(Frozen, frozen=True):
    name: str
    labels: Labels
    uid: str = ""


_namespace = object_decoder(Wire, Wire)


def decode_namespace(raw: Json) -> Namespace:
    meta = _namespace(raw).metadata
    return Namespace(meta.name, labels_of(meta.labels), meta.uid)
