"""What a NodePool's platform says about the machine that it makes."""

from typing import Any

import msgspec

from gpu_autoscale.codec.cluster_api.machines import SPOT_LABEL
from gpu_autoscale.codec.meta import Wire
from gpu_autoscale.codec.node_groups.capacity_annotations import positive
from gpu_autoscale.model.machines import Template, platform_of
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY, parse_amount


class _PoolDisk(Wire):
    """Each platform has one of these names for it."""

    size: int = 0
    size_gib: int = msgspec.field(default=0, name="sizeGiB")
    disk_size_gb: int = msgspec.field(default=0, name="diskSizeGB")


class _CapacityReservation(Wire):
    id: str = ""
    market_type: str = ""


class _AwsPlacement(Wire):
    market_type: str = ""
    capacity_reservation: _CapacityReservation = msgspec.field(default_factory=_CapacityReservation)


class _AwsPlatform(Wire):
    instance_type: str = ""
    root_volume: _PoolDisk = msgspec.field(default_factory=_PoolDisk)
    placement: _AwsPlacement = msgspec.field(default_factory=_AwsPlacement)
    subnet: dict[str, Any] = {}  # an ID or filters


class _AzurePlatform(Wire):
    vm_size: str = ""
    availability_zone: str = ""
    os_disk: _PoolDisk = msgspec.field(default_factory=_PoolDisk)


class _GcpPlatform(Wire):
    machine_type: str = ""
    zone: str = ""
    boot_disk: _PoolDisk = msgspec.field(default_factory=_PoolDisk)
    provisioning_model: str = ""


class _KubeVirtCompute(Wire):
    cores: int = 2
    memory: str | int = "8Gi"


class _KubeVirtHostDevice(Wire):
    device_name: str = ""
    count: int = 1


class _KubeVirtPlatform(Wire):
    compute: _KubeVirtCompute = msgspec.field(default_factory=_KubeVirtCompute)
    host_devices: list[_KubeVirtHostDevice] = []


class NodePoolPlatform(Wire):
    type: str = ""
    aws: _AwsPlatform | None = None
    azure: _AzurePlatform | None = None
    gcp: _GcpPlatform | None = None
    kubevirt: _KubeVirtPlatform | None = None


def machine_of(platform: NodePoolPlatform) -> Template:
    """On AWS a NodePool names only a subnet, so its zone is declared, or learned from a node."""
    if aws := platform.aws:
        reservation = aws.placement.capacity_reservation
        market = aws.placement.market_type or reservation.market_type
        return Template(
            platform="AWS",
            instance_type=aws.instance_type,
            spot=market == "Spot",
            spot_label=SPOT_LABEL,
            prepaid=bool(reservation.id) or market == "CapacityBlocks",
            capacity_block=market == "CapacityBlocks",
            capacity=positive({DISK: aws.root_volume.size * GIB}),
        )
    if azure := platform.azure:
        disk = positive({DISK: azure.os_disk.size_gib * GIB})
        return Template(
            platform="Azure", instance_type=azure.vm_size, zone_number=azure.availability_zone, capacity=disk
        )
    if gcp := platform.gcp:
        return Template(
            platform="GCP",
            instance_type=gcp.machine_type,
            region=gcp.zone.rpartition("-")[0],
            zone=gcp.zone,
            spot=gcp.provisioning_model in ("Spot", "Preemptible"),
            spot_label="",
            capacity=positive({DISK: gcp.boot_disk.disk_size_gb * GIB}),
        )
    if kubevirt := platform.kubevirt:
        size = {CPU: kubevirt.compute.cores * 1000, MEMORY: parse_amount(MEMORY, kubevirt.compute.memory)}
        gpus = sum(each.count for each in kubevirt.host_devices if each.device_name.startswith("nvidia.com/"))
        return Template(platform="KubeVirt", capacity=positive(size), gpus=gpus or None)
    return Template(platform=platform_of(platform.type))
