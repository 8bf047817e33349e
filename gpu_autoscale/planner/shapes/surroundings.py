"""What a new node takes from the cluster that it joins: the region, the workers' settings, and the DaemonSets."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap, Labels
from gpu_autoscale.model.gpu_stack import NFD
from gpu_autoscale.model.machines import Template
from gpu_autoscale.model.nodes import REGION, Node, Taint
from gpu_autoscale.model.pods import Needs, Owner, Pod, Toleration
from gpu_autoscale.model.quantities import CPU, MEMORY, MIB
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.shapes.allocatable import ROLE, is_auto_sized
from gpu_autoscale.planner.shapes.identity_key import IdentityKey

_NODES_TO_SAMPLE = 16
_ONE_REGION = ("AWS", "Azure", "GCP")  # the platforms on which a cluster has no more than that
# The NVIDIA driver's DaemonSet selects the operating system's version, which all workers share.
_SYSTEM_LABELS = (f"{NFD}system-os_release.", f"{NFD}kernel-version.", "node.openshift.io/os_id")


def _static_pod(namespace: str, name: str, millicores: int, mebibytes: int) -> Pod:
    requests = FrozenMap({CPU: millicores, MEMORY: mebibytes * MIB})
    needs = Needs(requests=requests, tolerations=(Toleration(operator="Exists"),))
    return Pod(namespace=namespace, name=name, owner=Owner("Node", ""), static=True, needs=needs)


# The Machine Config Operator puts these on every worker. Where there is no cloud to provide DNS and load balancing,
# it adds CoreDNS and keepalived, each with a monitor container.
_STATIC_POD = _static_pod("openshift-machine-config-operator", "kube-rbac-proxy-crio", 20, 50)
_PLATFORM_STATIC_PODS = {
    platform: (_static_pod(namespace, "coredns", 200, 400), _static_pod(namespace, "keepalived", 200, 400))
    for platform, namespace in {"VSphere": "openshift-vsphere-infra", "BareMetal": "openshift-kni-infra"}.items()
}


def in_cluster_region(template: Template, nodes: Sequence[Node]) -> Template:
    """Some templates leave the region to their cluster, whose other nodes show it."""
    if template.region or template.platform not in _ONE_REGION:
        return template
    region = next((node.labels[REGION] for node in islice(nodes, _NODES_TO_SAMPLE) if REGION in node.labels), "")
    if not region:
        return template
    return replace(
        template, region=region, zone=f"{region}-{template.zone_number}" if template.zone_number else template.zone
    )


class WorkerSettings(Frozen, frozen=True, cache_hash=True):
    auto_sized: bool = False  # the kubelet's reservation grows with the node
    labels: FrozenMap[str] = EMPTY  # of the operating system and kernel
    kubelet_minor: int = 0


def worker_settings(nodes: Sequence[Node]) -> WorkerSettings:
    """The settings that all workers share, read from the first one that reveals any."""
    for node in islice(nodes, _NODES_TO_SAMPLE):
        is_worker = f"{ROLE}worker" in node.labels and f"{ROLE}master" not in node.labels
        if is_worker and (settings := _settings_of(IdentityKey(node))):
            return settings
    return WorkerSettings(kubelet_minor=nodes[0].kubelet_minor if nodes else 0)


@lru_cache(maxsize=4 * _NODES_TO_SAMPLE)
def _settings_of(key: IdentityKey[Node]) -> WorkerSettings | None:
    node = key.value
    labels = FrozenMap({name: value for name, value in node.labels.items() if name.startswith(_SYSTEM_LABELS)})
    auto_sized = is_auto_sized(node)
    if auto_sized is None and not labels:
        return None
    return WorkerSettings(bool(auto_sized), labels, node.kubelet_minor)


def daemons_on(
    labels: Labels, taints: Sequence[Taint], daemon_sets: Iterable[Pod], platform: str = ""
) -> tuple[Pod, ...]:
    """The DaemonSet and static pods that will run on a node with these labels and taints."""
    matching = (
        pod
        for pod in daemon_sets
        if not (pod.node or pod.gates)  # its template names one node, or its pods are never scheduled
        and node_matches(pod.needs, labels)
        and all(tolerates(pod.needs.tolerations, taint) for taint in taints)
    )
    return (*matching, _STATIC_POD, *_PLATFORM_STATIC_PODS.get(platform, ()))
