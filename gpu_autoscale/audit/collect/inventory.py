"""The first pass over the window: which GPU nodes there were, in which pools, and when each was billed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from gpu_autoscale.audit.collect import queries
from gpu_autoscale.audit.collect.prometheus import InstantSample, Prometheus
from gpu_autoscale.audit.collect.reader import DayReader, each_day
from gpu_autoscale.audit.history.hardware import REPLICAS, DcgmDevice, GpuHardware, infer_hardware
from gpu_autoscale.audit.history.records import GpuNode, Inventory
from gpu_autoscale.audit.history.series import Mask, MinuteSeries, covered, true_periods
from gpu_autoscale.audit.history.window import AuditWindow
from gpu_autoscale.model.base import Labels

HOST_LABELS = ("node", "kubernetes_node", "Hostname", "hostname")
_GPU_PRESENT = re.compile("label_(nvidia_com_gpu|feature_node_kubernetes_io_pci_(030[02]_)?10de)_present")
_INSTANCE_TYPE = "label_node_kubernetes_io_instance_type"
# Clouds reuse node names. A node that goes this many minutes without GPUs, under a name that had GPUs at other times,
# is a different machine.
LONGEST_BOOT = 120


@dataclass
class _NodeMetrics:
    """What the metrics say about one node."""

    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    allocatable: dict[str, float] = field(default_factory=dict)
    devices: set[DcgmDevice] = field(default_factory=set)
    model: str = ""
    machine_set: str = ""
    starting: list[range] = field(default_factory=list)
    present: list[range] = field(default_factory=list)
    usable: list[range] = field(default_factory=list)

    def hardware(self) -> GpuHardware:
        return infer_hardware(self.labels, self.allocatable, self.devices, self.model)

    def may_be_sliced(self) -> bool:
        """It offers more GPUs than DCGM reports, and has no label that says why."""
        return REPLICAS not in self.labels and self.hardware().time_sliced

    def has_gpus(self) -> bool:
        labelled = any(value == "true" and _GPU_PRESENT.fullmatch(name) for name, value in self.labels.items())
        return bool(labelled or self.allocatable or self.devices)


def read_inventory(source: Prometheus, window: AuditWindow, pool_label: str, advance: Callable[[], None]) -> Inventory:
    discovery = _NodeDiscovery()
    for found in each_day(source, window, _read_node_series):
        discovery.add(found)
        advance()
    nodes = discovery.gpu_nodes()
    for presence in each_day(source, window, lambda reader: _presence(reader, nodes)):
        for name, periods in presence:
            if name in nodes:
                nodes[name].present += periods
    _rule_out_time_slicing(source, window, nodes)
    return _assemble(window, discovery, nodes, pool_label)


def _rule_out_time_slicing(source: Prometheus, window: AuditWindow, nodes: Mapping[str, _NodeMetrics]) -> None:
    """A node that offers more GPUs than DCGM reports is either time-sliced, or has GPUs that DCGM misses.

    No pod asks for more time-sliced replicas than there are physical GPUs, so such a request shows the second.
    """
    maybe_sliced = {name for name, node in nodes.items() if node.may_be_sliced()}
    if not maybe_sliced:
        return
    for widest in each_day(source, window, lambda reader: reader.over_day(queries.widest_request)):
        for labels, units in widest:
            name = labels.get("node", "")
            if name in maybe_sliced and units > len(nodes[name].devices):
                nodes[name].labels[REPLICAS] = "1"


@dataclass
class _NodeSeries:
    heartbeat: list[tuple[Labels, MinuteSeries]]
    offers: list[tuple[Labels, MinuteSeries]]
    started: list[tuple[Labels, MinuteSeries]]
    machines: list[Labels]
    labels: list[Labels]
    resources: list[InstantSample]
    devices: list[Labels]
    exporters: list[Labels]
    pools: list[Labels]


def _read_node_series(reader: DayReader) -> _NodeSeries:
    return _NodeSeries(
        heartbeat=reader.traces(queries.HEARTBEAT),
        offers=reader.traces(queries.GPUS_OFFERED),
        started=reader.traces(queries.MACHINES_STARTED),
        machines=reader.series("mapi_machine_created_timestamp_seconds", 'node!=""'),
        labels=reader.series("kube_node_labels"),
        resources=reader.latest("kube_node_status_allocatable", 'resource=~"cpu|memory"'),
        devices=[*reader.series(queries.UTILISATION), *reader.series(queries.ENGINE_ACTIVE)],
        exporters=reader.series("kube_pod_info", 'pod=~".*dcgm-exporter.*"', 'node!=""'),
        pools=reader.series(queries.POOL_OF_MACHINE_SET),
    )


def _presence(reader: DayReader, nodes: Mapping[str, _NodeMetrics]) -> list[tuple[str, list[range]]]:
    found = reader.traces(queries.latest("kube_node_info", 1, queries.one_of("node", nodes))) if nodes else []
    return [(labels.get("node", ""), each.periods()) for labels, each in found]


class _NodeDiscovery:
    """Gathers each day's series by node, and then picks out the GPU nodes."""

    def __init__(self) -> None:
        self.nodes: defaultdict[str, _NodeMetrics] = defaultdict(_NodeMetrics)
        self.recorded: list[range] = []
        self.aliases: dict[str, str] = {}
        self.pools: dict[str, str] = {}
        self._started: defaultdict[str, list[range]] = defaultdict(list)
        self._node_of_machine: dict[str, str] = {}
        self._devices: dict[tuple[DcgmDevice, str], Labels] = {}

    def add(self, found: _NodeSeries) -> None:
        self.recorded += [period for _, each in found.heartbeat for period in each.periods()]
        for labels, offer in found.offers:
            self._add_offer(self.nodes[labels.get("node", "")], labels["resource"], offer)
        for labels, each in found.started:
            self._started[labels.get("name", "")] += each.periods()
        for labels in found.labels:
            self.nodes[labels.get("node", "")].labels.update(labels)
        for labels, amount in found.resources:
            self.nodes[labels.get("node", "")].resources[labels["resource"]] = amount
        self._node_of_machine |= {labels.get("name", ""): labels["node"] for labels in found.machines}
        self.aliases |= {labels["pod"]: labels["node"] for labels in found.exporters}
        for labels in found.devices:
            self._devices[DcgmDevice.of(labels), node_of(labels, self.aliases)] = labels
        self.pools |= {labels.get("machine_set", ""): labels.get("pool", "") for labels in found.pools}

    def _add_offer(self, node: _NodeMetrics, resource: str, offer: MinuteSeries) -> None:
        node.present += offer.periods()
        self.recorded += offer.periods()
        if usable := true_periods(offer.values > 0, offer.start):
            node.usable += usable
            node.allocatable[resource] = max(node.allocatable.get(resource, 0), float(np.nanmax(offer.values)))

    def gpu_nodes(self) -> dict[str, _NodeMetrics]:
        self.aliases = {name.partition(".")[0]: name for name in self.nodes} | self.aliases
        self.aliases |= {name: name for name in self.nodes}
        for labels in self._devices.values():
            node = self.nodes[node_of(labels, self.aliases)]
            node.devices.add(DcgmDevice.of(labels))
            node.model = labels.get("modelName", node.model)
        for machine in sorted({*self._node_of_machine, *self._started}):
            node = self.nodes[self._node_of_machine.get(machine, machine)]
            node.machine_set = machine.rpartition("-")[0]
            node.starting += self._started[machine]
        gpu_sets = {node.machine_set for node in self.nodes.values() if node.has_gpus()} - {""}
        return {name: node for name, node in self.nodes.items() if node.has_gpus() or node.machine_set in gpu_sets}


def node_of(labels: Labels, aliases: Mapping[str, str]) -> str:
    """The node of a DCGM series, whose host may be the node's name, its short or long form, or the exporter's pod."""
    hosts = [labels[name] for name in HOST_LABELS if name in labels] or ["(unnamed)"]
    names = (*hosts, labels.get("pod", ""), *(host.partition(".")[0] for host in hosts))
    return next((aliases[name] for name in names if name and name in aliases), hosts[0])


def _assemble(
    window: AuditWindow, discovery: _NodeDiscovery, metrics: Mapping[str, _NodeMetrics], pool_label: str
) -> Inventory:
    whole = range(window.minutes)
    recorded = covered(discovery.recorded, whole)
    own = {name: it.hardware() for name, it in metrics.items()}
    pools = {name: _pool(it, own[name], discovery.pools, pool_label) for name, it in metrics.items()}
    typical = {pools[name]: hardware for name, hardware in own.items() if hardware.gpus}
    nodes = {}
    for name, node in sorted(metrics.items()):
        # A machine that never got its driver has the GPUs of the others in its pool.
        hardware = own[name] if own[name].gpus else typical.get(pools[name])
        if hardware:
            seen = covered(node.starting + _lifetimes(node, whole), whole)
            nodes[name] = GpuNode(
                name=name,
                pool=pools[name],
                node_group=node.machine_set or node_group_by_labels(node.labels, discovery.pools),
                hardware=hardware,
                billed=_across_outages(true_periods(seen), recorded),
                seen=true_periods(seen),
                usable=None if node.devices and not node.usable else true_periods(covered(node.usable, whole)),
                cpu_milli=round(node.resources.get("cpu", 0) * 1000),
                memory=round(node.resources.get("memory", 0)),
            )
    uncounted = sorted(metrics.keys() - nodes.keys())
    return Inventory(
        window=window,
        nodes=nodes,
        aliases=discovery.aliases,
        recorded=true_periods(recorded),
        uncounted=uncounted,
        guessed_sliced=[name for name in nodes if metrics[name].may_be_sliced()],
    )


def _pool(node: _NodeMetrics, hardware: GpuHardware, pools: Mapping[str, str], pool_label: str) -> str:
    if pool_label:
        return node.labels.get("label_" + re.sub("[^a-zA-Z0-9_]", "_", pool_label), "(no label)")
    group = node.machine_set or node_group_by_labels(node.labels, pools)
    named = pools.get(group) or group
    return named or node.labels.get(_INSTANCE_TYPE) or hardware.model or "gpu"


def node_group_by_labels(labels: Mapping[str, str], pools: Mapping[str, str]) -> str:
    """Without the Machine API's metrics, only a node's labels can say which node group it is from."""
    if karpenter := labels.get("label_karpenter_sh_nodepool"):
        return karpenter
    name = labels.get("label_hypershift_openshift_io_node_pool", "")  # kube-state-metrics writes it in snake case
    # The scaler's metrics name a NodePool as namespace/name, and the label has the name alone.
    return next((group for group in pools if name and group.endswith(f"/{name}")), name)


def _lifetimes(node: _NodeMetrics, whole: range) -> list[range]:
    lifetimes, usable = true_periods(covered(node.present, whole)), covered(node.usable, whole)
    if not node.usable:
        return lifetimes
    return [
        lifetime
        for lifetime in lifetimes
        if len(lifetime) <= LONGEST_BOOT or usable[lifetime.start : lifetime.stop].any()
    ]


def _across_outages(seen: Iterable[range], recorded: Mask) -> list[range]:
    """A node seen on both sides of a monitoring outage was billed through it.

    If other nodes were scraped during the gap, it was no outage, and this node was really gone.
    """
    seen = list(seen)
    gaps = (range(before.stop, after.start) for before, after in pairwise(seen))
    outages = [gap for gap in gaps if recorded[gap.start : gap.stop].sum() <= min(1, len(gap) - 1)]
    return true_periods(covered(seen + outages, range(len(recorded))))
