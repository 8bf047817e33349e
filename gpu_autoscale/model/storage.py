"""Volumes, as far as they tie a pod to nodes."""

from collections.abc import Mapping

from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.pods import NodeTerm


class VolumeClaim(Frozen, frozen=True, kw_only=True):
    namespace: str
    name: str
    volume: str = ""
    storage_class: str = ""


class Volume(Frozen, frozen=True, kw_only=True):
    name: str
    node_affinity: tuple[NodeTerm, ...] = ()
    node_local: bool = False


class StorageClass(Frozen, frozen=True, kw_only=True):
    name: str
    waits_for_consumer: bool = False
    topologies: tuple[NodeTerm, ...] = ()


class Storage(Frozen, frozen=True, kw_only=True):
    claims: Mapping[str, VolumeClaim] = EMPTY  # by namespace/name
    volumes: Mapping[str, Volume] = EMPTY
    classes: Mapping[str, StorageClass] = EMPTY
