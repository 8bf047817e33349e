"""A day on the GPU nodes: what DCGM measured, and which pods were there."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from gpu_autoscale.audit.collect import queries
from gpu_autoscale.audit.collect.inventory import node_of
from gpu_autoscale.audit.collect.pods import pod_of, read_pods
from gpu_autoscale.audit.collect.prometheus import Merge
from gpu_autoscale.audit.collect.reader import DayReader
from gpu_autoscale.audit.history.hardware import DcgmDevice
from gpu_autoscale.audit.history.records import (
    DayRecord,
    DeviceUtilisation,
    Gauges,
    GpuRequest,
    Inventory,
    NodeDay,
    PodName,
)
from gpu_autoscale.audit.history.series import MinuteSeries, highest_per_minute, overlay
from gpu_autoscale.model.base import Labels

_EXPORTER = re.compile("dcgm.?exporter")
_GPU_REQUESTS = ("kube_pod_container_resource_requests", "kube_pod_container_resource_limits")  # equal for GPUs


def read_day(reader: DayReader, inventory: Inventory) -> DayRecord:
    readings = _readings(reader, inventory)
    request_series = _gpu_requests(reader)
    requests = _requests_by_node(request_series, inventory)
    tensor = _by_device(reader, inventory, "avg_over_time", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 100)
    memory = _by_device(reader, inventory, "max_over_time", "DCGM_FI_DEV_FB_USED", 1)
    placed = reader.series(
        "kube_pod_info", queries.one_of("node", inventory.nodes), 'created_by_kind!~"DaemonSet|Node"'
    )
    measured = {reading.pod for on_node in readings.values() for reading in on_node if reading.pod}
    pods = read_pods(reader, request_series, measured)
    others = _other_workloads(reader, [labels for labels in placed if pod_of(labels) not in pods])
    nodes = {
        name: NodeDay(
            readings=readings[name],
            requests=requests[name],
            other_workloads=others[name],
            tensor_active=tensor[name],
            peak_memory=memory[name],
        )
        for name in {*readings, *requests, *others}
    }
    return DayRecord(minutes=reader.day, nodes=nodes, pods=pods)


def pod_on_device(labels: Labels) -> PodName | None:
    """Unless the scrape honours labels, `pod` is the exporter and the workload is `exported_pod`."""
    if "exported_pod" in labels:
        return PodName(labels.get("exported_namespace") or labels.get("namespace", ""), labels["exported_pod"])
    if "pod" in labels and not _EXPORTER.search(labels["pod"] + labels.get("container", "")):
        return pod_of(labels)
    return None


def _readings(reader: DayReader, inventory: Inventory) -> defaultdict[str, list[DeviceUtilisation]]:
    def engine(*, mig: bool) -> list[tuple[Labels, MinuteSeries]]:
        found = reader.traces(queries.activity(queries.ENGINE_ACTIVE, mig=mig))
        return [(labels, MinuteSeries(each.start, each.values * 100)) for labels, each in found]

    whole = reader.traces(queries.activity(queries.UTILISATION, mig=False)) or engine(mig=False)
    readings = defaultdict(list)
    for labels, each in whole + engine(mig=True):
        # DCGM writes huge numbers for "not supported" and "blank".
        percent = np.where((each.values >= 0) & (each.values <= 101), each.values, np.nan)
        reading = DeviceUtilisation(DcgmDevice.of(labels), pod_on_device(labels), MinuteSeries(each.start, percent))
        readings[node_of(labels, inventory.aliases)].append(reading)
    return readings


def _by_device(
    reader: DayReader, inventory: Inventory, function: str, metric: str, scale: float
) -> defaultdict[str, Gauges]:
    found: defaultdict[str, Gauges] = defaultdict(dict)
    merge: Merge = max if function == "max_over_time" else lambda first, second: (first + second) / 2
    facts = reader.over_day(partial(queries.by_device_and_pod, function, metric), merge)
    for labels, value in sorted(facts, key=lambda fact: fact.value):
        found[node_of(labels, inventory.aliases)][DcgmDevice.of(labels), pod_on_device(labels)] = value * scale
    return found


def _gpu_requests(reader: DayReader) -> list[tuple[Labels, MinuteSeries]]:
    for metric in _GPU_REQUESTS:
        if requesters := reader.series(metric, queries.GPU_RESOURCE):
            pod_matchers = queries.pods(set(map(pod_of, requesters)))
            found = reader.traces(
                queries.unfinished(queries.latest(metric, 1, queries.GPU_RESOURCE, *pod_matchers), *pod_matchers)
            )
            return [(labels, each) for labels, each in found if (each.values > 0).any()]
    return []


def _requests_by_node(
    requests: Iterable[tuple[Labels, MinuteSeries]], inventory: Inventory
) -> defaultdict[str, list[GpuRequest]]:
    copies: defaultdict[tuple[str, PodName, str], dict[tuple[str, str], list[MinuteSeries]]] = defaultdict(dict)
    for labels, units in requests:
        if node := inventory.nodes.get(labels.get("node", "")):
            gpus = MinuteSeries(units.start, units.values * node.hardware.unit_share(labels["resource"]))
            parts = copies[node.name, pod_of(labels), labels.get("uid", "")]
            parts.setdefault((labels.get("container", ""), labels["resource"]), []).append(gpus)
    by_node = defaultdict(list)
    for (name, pod, uid), parts in copies.items():
        by_node[name].append(GpuRequest(pod, uid, _total([overlay(each) for each in parts.values()])))
    return by_node


def _total(traces: Sequence[MinuteSeries]) -> MinuteSeries:
    if len(traces) == 1:
        return traces[0]
    whole = range(min(each.start for each in traces), max(each.stop for each in traces))
    return MinuteSeries(whole.start, np.nansum([highest_per_minute([each], whole) for each in traces], axis=0))


def _other_workloads(reader: DayReader, others: Sequence[Labels]) -> Mapping[str, list[range]]:
    found: defaultdict[str, list[range]] = defaultdict(list)
    if others:
        nodes = queries.one_of("node", {labels["node"] for labels in others})
        query = queries.other_workloads(nodes, *queries.pods(set(map(pod_of, others))))
        for labels, each in reader.traces(query):
            found[labels["node"]] += each.periods()
    return found
