"""Volumes, as far as they tie a pod to nodes."""

from collections.abc import Mapping

from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.selectors import Selector

# A volume may name its place by either label. A node that has only the newer one answers for both.
ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
# How the topology keys of local-disk drivers end: kubernetes.io/hostname, topology.topolvm.io/node, openebs.io/nodeid.
NODE_KEYS = ("/hostname", "/node", "/nodename", "/nodeid", "metadata.name")
SAFE_TO_LOSE = "gpu-autoscale.io/safe-to-lose"


class VolumeClaim(Frozen, frozen=True, kw_only=True):
    namespace: str
    name: str
    volume: str = ""
    storage_class: str = ""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    selected_node: str = ""  # its volume is being made for this node
    deleting: bool = False
    ephemeral: bool = False  # it was made for one pod, and is deleted with that
    safe_to_lose: bool = False  # its owner says so


class Volume(Frozen, frozen=True, kw_only=True):
    name: str
    node_affinity: tuple[NodeTerm, ...] = ()
    zones: Selector = ()  # from its ZONE_LABELS
    node_local: bool = False
    driver: str = ""  # CSI
    on_one_node: bool = False  # a ReadWriteOnce disk
    storage_class: str = ""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    available: bool = False  # no claim has it yet
    bound: bool = False
    reserved_for: str = ""  # namespace/name of the one claim that may have it


class StorageClass(Frozen, frozen=True, kw_only=True):
    name: str
    waits_for_consumer: bool = False
    topologies: tuple[NodeTerm, ...] = ()
    driver: str = ""
    provisions: bool = True  # otherwise its volumes are made by hand
    default: bool = False


class Storage(Frozen, frozen=True, kw_only=True):
    claims: Mapping[str, VolumeClaim] = EMPTY  # by namespace/name
    volumes: Mapping[str, Volume] = EMPTY
    classes: Mapping[str, StorageClass] = EMPTY
    attach_limits: Mapping[str, Mapping[str, int]] = EMPTY  # by node, then by driver
