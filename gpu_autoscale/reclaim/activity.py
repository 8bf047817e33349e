"""When each GPU pod was last seen at work, or was last not seen at all, from Prometheus."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpu_autoscale.audit.collect import queries
from gpu_autoscale.audit.collect.inventory import node_of
from gpu_autoscale.audit.collect.nodes import pod_on_device
from gpu_autoscale.audit.collect.pods import pod_of
from gpu_autoscale.audit.collect.prometheus import Prometheus
from gpu_autoscale.audit.collect.reader import DayReader, each_day
from gpu_autoscale.audit.history.hardware import DcgmDevice
from gpu_autoscale.audit.history.records import Inventory, PodName
from gpu_autoscale.audit.history.series import Mask, covered, highest_per_minute, scrape_interval, trace
from gpu_autoscale.audit.history.window import MINUTE, AuditWindow
from gpu_autoscale.model.gpu_stack import MIG_PREFIX
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.reclaim.holders import gpu_requests

# A Jupyter server that nobody touches uses a few thousandths of a core. This is three seconds of work in a minute.
BUSY_CORES = 0.05
# The kubelet waits 5 minutes between crashes. A container that runs for 10 counts as sound, and starts afresh.
LONGEST_CRASH_CYCLE = 9  # minutes
# DCGM writes huge numbers for "not supported" and "blank". These are the highest that are readings.
_HIGHEST_READING = {queries.UTILISATION: 101, queries.ENGINE_ACTIVE: 1.01}


@dataclass(slots=True)
class PodActivity:
    """Each time is the end of the last minute of its kind in the window, or 0 if there was none."""

    computed: float = 0
    gpu_unmeasured: float = 0
    gpu_shared: float = 0  # it shared a device, and its node's GPUs were not all measured at zero
    cpu_busy: float = 0
    cpu_unmeasured: float = 0
    ran: float = math.inf  # its restarts do not prove that it only crashed
    devices: int = 0  # that DCGM names it on


@dataclass(slots=True)
class _DeviceDay:
    """Masks over the day's minutes."""

    computed: Mask
    read: Mask  # under any pod's name, or none
    measured: dict[PodName, Mask]  # by the pod that DCGM names


_NodeDevices = Mapping[str, Mapping[DcgmDevice, _DeviceDay]]
_CpuMasks = Mapping[PodName, tuple[Mask, Mask]]  # busy, and measured


def read_activity(
    source: Prometheus, inventory: Inventory, pods: Sequence[Pod], on_shared_gpus: Collection[str]
) -> dict[str, PodActivity]:
    """By the pod's namespace/name."""
    window, names = inventory.window, {PodName(pod.namespace, pod.name) for pod in pods}
    activity = {pod.key: PodActivity(ran=0) for pod in pods}

    def read(reader: DayReader) -> tuple[range, _NodeDevices, _CpuMasks, Mapping[PodName, Mask]]:
        return reader.day, _read_devices(reader, inventory), _read_cpu(reader, names), _read_crashes(reader, names)

    for day, devices, cpu, crashes in each_day(source, window, read):
        for pod in pods:
            seen, name = activity[pod.key], PodName(pod.namespace, pod.name)
            _add_gpus(seen, pod, devices.get(pod.node, {}), inventory, day, pod.key in on_shared_gpus)
            seen.ran = _last(~crashes.get(name, _never(day)), window, day) or seen.ran
            busy, measured = cpu.get(name, (_never(day), _never(day)))
            seen.cpu_busy = _last(busy, window, day) or seen.cpu_busy
            seen.cpu_unmeasured = _last_gap(measured, window, day) or seen.cpu_unmeasured
    return activity


def _add_gpus(
    seen: PodActivity,
    pod: Pod,
    devices: Mapping[DcgmDevice, _DeviceDay],
    inventory: Inventory,
    day: range,
    shares: bool,
) -> None:
    name, window, requests = PodName(pod.namespace, pod.name), inventory.window, gpu_requests(pod)
    node = inventory.nodes.get(pod.node)
    on_slices = any(each.startswith(MIG_PREFIX) for each in requests) or bool(node and node.hardware.unit_profile)
    # A GPU in MIG mode reads 0 itself, whatever its instances do.
    own = [each for key, each in devices.items() if name in each.measured and (key.instance or not on_slices)]
    seen.devices = max(seen.devices, len(own))
    computed, shared, measured_devices = _never(day), _never(day), np.zeros(len(day), dtype=np.int64)
    for device in own:
        computed |= device.computed  # under any pod's name: the label can lag
        measured_devices[device.measured[name]] += 1
        for other, minutes in device.measured.items():
            if other != name:
                shared |= minutes & device.measured[name]
    expected = sum(requests.values()) or seen.devices or 1  # a ResourceClaim's devices are known only from DCGM
    if shares or shared.any():  # DCGM names only one of a device's pods, so it takes a quiet node to tell
        quiet = _all_at_zero(devices, node.hardware.gpus if node else 0, day)
        seen.gpu_shared = _last_gap(quiet if shares else quiet | ~shared, window, day) or seen.gpu_shared
        seen.gpu_shared = max(seen.gpu_shared, _last(computed & (shares | shared), window, day))
    if shares:
        return
    seen.computed = _last(computed, window, day) or seen.computed
    seen.gpu_unmeasured = _last_gap(measured_devices >= expected, window, day) or seen.gpu_unmeasured


def _all_at_zero(devices: Mapping[DcgmDevice, _DeviceDay], gpus: int, day: range) -> Mask:
    """The minutes in which every GPU of a node, and every MIG instance, was measured and did nothing."""
    if not gpus or len({key.gpu for key in devices}) < gpus:
        return _never(day)
    quiet: Mask = np.logical_and.reduce([each.read & ~each.computed for each in devices.values()])
    return quiet


def _read_crashes(reader: DayReader, pods: Collection[PodName]) -> Mapping[PodName, Mask]:
    """The minutes between two restarts that are too close for work to fit in, of the container that a user works in."""
    masks: dict[PodName, Mask] = {}
    for metric in ("kube_pod_container_status_restarts_total", "kube_pod_init_container_status_restarts_total"):
        for series in reader.samples(queries.latest(metric, 1, *queries.pods(pods)), margin=LONGEST_CRASH_CYCLE):
            pod = pod_of(series.labels)
            # The notebook controller names that container after the Notebook, and the pod after both.
            if "_init_" in metric or series.labels.get("container") == pod.name.rpartition("-")[0]:
                # The run that is under way counts too, for as long as it is no longer than the others.
                restarts = series.minutes[1:][np.diff(series.values) > 0].tolist()
                ends = [*restarts[1:], int(series.minutes[-1]) + 2]
                short = [range(a, b) for a, b in zip(restarts, ends, strict=False) if b - a <= LONGEST_CRASH_CYCLE]
                masks[pod] = masks.get(pod, _never(reader.day)) | covered(short, reader.day)
    return masks


def _read_devices(reader: DayReader, inventory: Inventory) -> _NodeDevices:
    nodes: defaultdict[str, dict[DcgmDevice, _DeviceDay]] = defaultdict(dict)
    for metric, highest in _HIGHEST_READING.items():
        for labels, series in reader.traces(queries.highest(metric, 1)):
            key = DcgmDevice.of(labels)
            if key.instance and metric == queries.UTILISATION:
                continue  # it is always 0 for a MIG instance
            peaks = highest_per_minute([series], reader.day)
            is_reading = (peaks >= 0) & (peaks <= highest)
            device = nodes[node_of(labels, inventory.aliases)].setdefault(
                key, _DeviceDay(_never(reader.day), _never(reader.day), {})
            )
            device.read |= is_reading
            device.computed |= is_reading & (peaks > 0)
            if pod := pod_on_device(labels):
                device.measured[pod] = device.measured.get(pod, _never(reader.day)) | is_reading
    return nodes


def _read_cpu(reader: DayReader, pods: Collection[PodName]) -> _CpuMasks:
    """From the counter itself, because a rate taken once a minute would skip every other scrape."""
    query = queries.latest("container_cpu_usage_seconds_total", 1, 'container!="POD"', *queries.pods(pods))
    answer, day = reader.samples(query), reader.day
    interval = scrape_interval(answer)
    masks: dict[PodName, tuple[Mask, Mask]] = {}
    for series in answer:
        busy, measured = masks.setdefault(pod_of(series.labels), (_never(day), _never(day)))
        cores = np.diff(series.values) / (np.diff(series.minutes) * MINUTE)
        # A counter that falls means that the container was restarted.
        minutes = series.minutes[1:][(cores >= BUSY_CORES) | (cores < 0)]
        busy |= np.isin(np.arange(day.start, day.stop), minutes)
        if in_day := trace(series, interval, day):
            measured |= covered(in_day.periods(), day)
    return masks


def _never(day: range) -> Mask:
    return np.zeros(len(day), dtype=np.bool_)


def _last(minutes: Mask, window: AuditWindow, day: range) -> float:
    found = np.flatnonzero(minutes)
    return window.time(day.start + int(found[-1]) + 1) if len(found) else 0


def _last_gap(measured: Mask, window: AuditWindow, day: range) -> float:
    """The window's very last minute is no gap by itself: its sample may still be on the way to Prometheus."""
    missing = ~measured
    if day.stop == window.minutes and len(day) > 1 and measured[-2]:
        missing[-1] = False
    return _last(missing, window, day)
