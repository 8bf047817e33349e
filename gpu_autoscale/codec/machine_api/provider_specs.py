"""What each platform's providerSpec says about the machine that it makes."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gpu_autoscale.codec.meta import Wire, decoder
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import Template, platform_of
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY, MIB
from gpu_autoscale.model.shapes import digest


class _Placement(Wire):
    region: str = ""
    availability_zone: str = ""


class _Ebs(Wire):
    volume_size: int = 0


class _BlockDevice(Wire):
    device_name: str = ""
    ebs: _Ebs | None = None


class _OsDisk(Wire):
    size: int = msgspec.field(default=0, name="diskSizeGB")


class _Disk(Wire):
    boot: bool = False
    size_gb: int = 0


class _AttachedGpus(Wire):
    type: str = ""
    count: int = 0


class ProviderSpec(Wire):
    """The fields of every platform. They do not clash."""

    region: str = ""
    zone: str | int = ""  # a bare number in YAML, on Azure
    # AWS
    instance_type: str = ""
    placement: _Placement = msgspec.field(default_factory=_Placement)
    block_devices: list[_BlockDevice] = []
    spot_market_options: dict[str, Any] | None = None
    market_type: str = ""
    capacity_reservation_id: str = ""
    # Azure
    vm_size: str = ""
    location: str = ""
    os_disk: _OsDisk = msgspec.field(default_factory=_OsDisk)
    spot_vm_options: dict[str, Any] | None = msgspec.field(default=None, name="spotVMOptions")
    reservation_group: str = msgspec.field(default="", name="capacityReservationGroupID")
    # GCP
    machine_type: str = ""
    disks: list[_Disk] = []
    gpus: list[_AttachedGpus] = []
    preemptible: bool = False
    provisioning_model: str = ""
    # vSphere
    cpus: int = msgspec.field(default=0, name="numCPUs")
    memory_mib: int = msgspec.field(default=0, name="memoryMiB")
    disk_gib: int = msgspec.field(default=0, name="diskGiB")
    template: str = ""  # the VM template, which is where a GPU is passed through
    # IBM Cloud
    profile: str = ""
    # Bare metal
    host_selector: dict[str, Any] | None = None


_provider_spec = decoder(ProviderSpec)


def machine_of(value: Mapping[str, Any]) -> Template:
    """The part of a Template that comes from the providerSpec. An unknown platform gives little but a fingerprint."""
    kind = str(value.get("kind") or "").lower()
    for platform, (distinctive_field, read) in _PLATFORMS.items():
        if kind.startswith(platform.lower()) or (not kind and distinctive_field in value):
            spec = _provider_spec(msgspec.json.encode(value))
            found = read(spec)
            # Only what shapes a node, so that a new boot image or tag does not change it.
            fingerprint = digest(
                (platform, found.instance_type, str(spec.zone) or found.zone, found.spot, found.capacity),
                (found.gpus, found.attached_gpu, spec.template, spec.host_selector or None),
            )
            return msgspec.structs.replace(found, platform=platform, fingerprint=fingerprint)
    return Template(platform=platform_of(kind), fingerprint=digest(kind, [value.get(key) for key in _OTHER_SIZES]))


def _sizes(amounts: Mapping[str, int]) -> FrozenMap[int]:
    return FrozenMap({name: amount for name, amount in amounts.items() if amount > 0})


def _aws(spec: ProviderSpec) -> Template:
    root = next((device.ebs.volume_size for device in spec.block_devices if device.ebs and not device.device_name), 0)
    return Template(
        instance_type=spec.instance_type,
        region=spec.placement.region,
        zone=spec.placement.availability_zone,
        spot=spec.spot_market_options is not None or spec.market_type == "Spot",
        prepaid=bool(spec.capacity_reservation_id) or spec.market_type == "CapacityBlock",
        capacity_block=spec.market_type == "CapacityBlock",
        capacity=_sizes({DISK: root * GIB}),
    )


def _azure(spec: ProviderSpec) -> Template:
    region, zone = spec.location.lower().replace(" ", ""), str(spec.zone)
    if zone.isdigit():  # the node's label has the region in front
        zone = f"{region}-{zone}" if region else ""
    return Template(
        instance_type=spec.vm_size,
        region=region,
        zone=zone,
        spot=spec.spot_vm_options is not None,
        prepaid=bool(spec.reservation_group),
        capacity=_sizes({DISK: spec.os_disk.size * GIB}),
    )


def _gcp(spec: ProviderSpec) -> Template:
    return Template(
        instance_type=spec.machine_type,
        region=spec.region or str(spec.zone).rpartition("-")[0],
        zone=str(spec.zone),
        spot=spec.preemptible or spec.provisioning_model == "Spot",
        capacity=_sizes({DISK: next((disk.size_gb for disk in spec.disks if disk.boot), 0) * GIB}),
        gpus=spec.gpus[0].count if spec.gpus else None,
        attached_gpu=spec.gpus[0].type if spec.gpus else "",
    )


def _vsphere(spec: ProviderSpec) -> Template:
    return Template(capacity=_sizes({CPU: spec.cpus * 1000, MEMORY: spec.memory_mib * MIB, DISK: spec.disk_gib * GIB}))


def _ibm_cloud(spec: ProviderSpec) -> Template:
    return Template(instance_type=spec.profile, region=spec.region, zone=str(spec.zone))


_OTHER_SIZES = ("flavor", "gpus", "vcpuSockets", "vcpusPerSocket", "memorySize")  # on OpenStack and Nutanix
# By the start of `kind`: the field that identifies the platform when there is no kind, and how to read it.
_PLATFORMS: dict[str, tuple[str, Callable[[ProviderSpec], Template]]] = {
    "AWS": ("instanceType", _aws),
    "Azure": ("vmSize", _azure),
    "GCP": ("machineType", _gcp),
    "VSphere": ("numCPUs", _vsphere),
    "IBMCloud": ("profile", _ibm_cloud),
    "BareMetal": ("hostSelector", lambda _: Template()),
}
