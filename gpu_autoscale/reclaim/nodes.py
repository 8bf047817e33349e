"""What the nodes say about the GPUs that a pod holds: whether they are shared, how many they are, and their price."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from gpu_autoscale.audit.analyse.rows import Prices
from gpu_autoscale.audit.history.records import Inventory
from gpu_autoscale.cluster.api import Api
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.cluster_api.groups import OPENSHIFT_NAMESPACE
from gpu_autoscale.codec.cluster_api.machines import NODE_POOL
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import PRODUCT, SHARED_SUFFIX, label_number
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.reclaim.holders import gpu_requests, list_if_allowed

_PART_OF_A_GPU = ("nvidia.com/gpumem", "nvidia.com/gpucores")  # HAMi's resources


class GpuNodeFacts:
    """From the metrics, and from Nodes and GPUPools where the account may list them."""

    def __init__(self, inventory: Inventory, nodes: Sequence[Node], pools: Sequence[Pool], prices: Prices) -> None:
        self._inventory, self._prices = inventory, prices
        self._nodes: Mapping[str, Node] = {node.name: node for node in nodes}
        self._pools = {node_group: pool for pool in pools for node_group in pool.node_groups}

    @classmethod
    def read(cls, api: Api, inventory: Inventory, prices: Prices) -> "GpuNodeFacts":
        pools = [record.pool for record in _decoded(api, kinds.GPU_POOL)]
        return cls(inventory, _decoded(api, kinds.NODE), pools, prices)

    def on_shared_gpus(self, pods: Sequence[Pod]) -> set[str]:
        """The pods, by namespace/name, whose GPUs are time-sliced, under MPS, or in a claim that another pod has."""
        users = Counter((pod.namespace, ref.claim) for pod in pods for ref in set(pod.device_claims) if ref.claim)
        return {
            pod.key
            for pod in pods
            if self._is_replicated(pod) or any(users[pod.namespace, ref.claim] > 1 for ref in pod.device_claims)
        }

    def _is_replicated(self, pod: Pod) -> bool:
        resources, measured = gpu_requests(pod), self._inventory.nodes.get(pod.node)
        if any(name.endswith(SHARED_SUFFIX) or name.startswith(_PART_OF_A_GPU) for name in pod.needs.requests):
            return True
        if measured and measured.hardware.time_sliced:
            return True
        node = self._nodes.get(pod.node)
        if node is None:
            return False
        return (
            node.labels.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
            or node.labels.get(PRODUCT, "").endswith("-SHARED")
            or any(label_number(node.labels, f"{name}.replicas") > 1 for name in resources)
            or any(0 < label_number(node.labels, f"{name}.count") < node.capacity.get(name, 0) for name in resources)
        )

    def physical_gpus(self, pod: Pod, devices: int) -> float:
        """A MIG slice is part of one. `devices` is DCGM's count, for a pod that has only ResourceClaims."""
        node, requests = self._inventory.nodes.get(pod.node), gpu_requests(pod)
        if node is None:
            return sum(requests.values()) or devices
        return sum(amount * node.hardware.unit_share(name) for name, amount in requests.items()) or devices

    def price(self, pod: Pod) -> float | None:
        """Of one of its node's GPUs for an hour: from the GPUPool, or else from --price."""
        measured = self._inventory.nodes.get(pod.node)
        node_group = node_group_of(self._nodes[pod.node], self._pools) if pod.node in self._nodes else ""
        pool = self._pools.get(node_group)
        if pool and measured and (node_price := pool.price_of(node_group)) is not None:
            return node_price / measured.hardware.gpus
        return self._prices.by_pool.get(pool.name if pool else "", self._prices.of(measured.pool if measured else ""))


def node_group_of(node: Node, groups: Collection[str]) -> str:
    """Which of `groups` made the node, from its own labels and its Machine's name: Machines may not be listed here."""
    if node_pool := node.labels.get(NODE_POOL):
        return next((each for each in groups if each.endswith(f"/{node_pool}")), "")
    # A Machine is named after its MachineSet, with a random suffix, and a MachineDeployment's MachineSets likewise.
    node_group = node.machine.rpartition("-")[0]
    candidates = [node_group, node_group.removeprefix(f"{OPENSHIFT_NAMESPACE}/")]  # the second if handed over
    if "/" in node_group:
        candidates.append(node_group.rpartition("-")[0])
    return next((each for each in candidates if each in groups), "")


def _decoded(api: Api, kind: Kind) -> list[Any]:
    found = []
    for raw in list_if_allowed(api, kind):
        with suppress(msgspec.DecodeError, UserError):
            found.append(kind.decode(raw))
    return found
