"""What each provider's machine template says about the machine that it makes."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from gpu_autoscale.catalog.accelerators import vendor_of_resource
from gpu_autoscale.codec.cluster_api.machines import SPOT_LABEL
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json, Quantities, Wire, amounts_of, object_decoder
from gpu_autoscale.codec.node_groups.capacity_annotations import positive
from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.machines import Hints, Template, platform_of
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY, MIB, PODS

INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
_NVIDIA = 0x10DE  # its PCI vendor ID
# The failure domain is the zone, which starts with the region. On Azure it is a bare number. On vSphere it is the name
# of an object, which does not give a node's zone label.
_REGION_OF_ZONE = {"AWS": re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+"), "GCP": re.compile(r"[a-z]+-[a-z]+[0-9]+")}


class _RootVolume(Wire):
    size: int = 0


class _AzureOsDisk(Wire):
    size: int = msgspec.field(default=0, name="diskSizeGB")


class _GuestAccelerator(Wire):
    type: str = ""
    count: int = 0


class _PciDevice(Wire):
    vendor_id: int = 0
    vgpu_profile: str = msgspec.field(default="", name="vGPUProfile")


class InfrastructureSpec(Wire):
    """The fields of every provider. They do not clash."""

    # AWS, and GCP for the first
    instance_type: str = ""
    root_volume: _RootVolume = msgspec.field(default_factory=_RootVolume)
    spot_market_options: dict[str, Any] | None = None
    market_type: str = ""
    capacity_reservation_id: str = ""
    # Azure
    vm_size: str = ""
    failure_domain: str | int = ""  # for a Machine that has none
    os_disk: _AzureOsDisk = msgspec.field(default_factory=_AzureOsDisk)
    spot_vm_options: dict[str, Any] | None = msgspec.field(default=None, name="spotVMOptions")
    reservation_group: str = msgspec.field(default="", name="capacityReservationGroupID")
    # GCP
    root_device_size: int = 0
    preemptible: bool = False
    provisioning_model: str = ""
    guest_accelerators: list[_GuestAccelerator] = []
    # vSphere
    cpus: int = msgspec.field(default=0, name="numCPUs")
    memory_mib: int = msgspec.field(default=0, name="memoryMiB")
    disk_gib: int = msgspec.field(default=0, name="diskGiB")
    pci_devices: list[_PciDevice] = []


class _InfrastructureResource(Wire):
    spec: InfrastructureSpec = msgspec.field(default_factory=InfrastructureSpec)


class _InfrastructureTemplateSpec(Wire):
    template: _InfrastructureResource = msgspec.field(default_factory=_InfrastructureResource)


class _NodeInfo(Wire):
    architecture: str = ""


class _InfrastructureTemplateStatus(Wire):
    node_info: _NodeInfo = msgspec.field(default_factory=_NodeInfo)
    capacity: Quantities = {}


class InfrastructureTemplate(Frozen, frozen=True):
    namespace: str
    name: str
    machine: Template


_template = object_decoder(_InfrastructureTemplateSpec, _InfrastructureTemplateStatus)
_any_template: Callable[[Json], Any] = object_decoder(Wire, _InfrastructureTemplateStatus)


def _aws(spec: InfrastructureSpec) -> Template:
    return Template(
        platform="AWS",
        instance_type=spec.instance_type,
        spot=spec.spot_market_options is not None or spec.market_type == "Spot",
        spot_label=SPOT_LABEL,
        prepaid=bool(spec.capacity_reservation_id) or spec.market_type == "CapacityBlock",
        capacity_block=spec.market_type == "CapacityBlock",
        capacity=positive({DISK: spec.root_volume.size * GIB}),
    )


def _azure(spec: InfrastructureSpec) -> Template:
    return Template(
        platform="Azure",
        instance_type=spec.vm_size,
        zone_number=str(spec.failure_domain),
        spot=spec.spot_vm_options is not None,
        spot_label="",
        prepaid=bool(spec.reservation_group),
        capacity=positive({DISK: spec.os_disk.size * GIB}),
    )


def _gcp(spec: InfrastructureSpec) -> Template:
    attached = next(iter(spec.guest_accelerators), None)
    return Template(
        platform="GCP",
        instance_type=spec.instance_type,
        spot=spec.preemptible or spec.provisioning_model == "Spot",
        spot_label="",
        capacity=positive({DISK: spec.root_device_size * GIB}),
        gpus=attached.count if attached else None,
        attached_gpu=attached.type.rpartition("/")[2] if attached else "",  # it may be a URL
    )


def _vsphere(spec: InfrastructureSpec) -> Template:
    gpus = [each for each in spec.pci_devices if each.vgpu_profile or each.vendor_id == _NVIDIA]
    return Template(
        platform="VSphere",
        capacity=positive({CPU: spec.cpus * 1000, MEMORY: spec.memory_mib * MIB, DISK: spec.disk_gib * GIB}),
        gpus=len(gpus) or None,  # with none here, the VM template may still pass one through
    )


_READERS = {
    "AWSMachineTemplate": _aws,
    "AzureMachineTemplate": _azure,
    "GCPMachineTemplate": _gcp,
    "VSphereMachineTemplate": _vsphere,
}


@lru_cache(maxsize=256)
def template_kind(name: str) -> Kind:
    """Of a provider that we do not know, only the status is read, which Cluster API's contract defines."""
    read = _READERS.get(name)

    def decode(raw: Json) -> InfrastructureTemplate:
        wire = _template(raw) if read else _any_template(raw)
        machine = read(wire.spec.template.spec) if read else Template(platform=platform_of(name))
        return InfrastructureTemplate(wire.metadata.namespace, wire.metadata.name, _as_reported(machine, wire.status))

    alphas = () if read else tuple(f"v1alpha{number}" for number in range(7, 0, -1))
    return Kind(name, INFRASTRUCTURE, ("v1beta2", "v1beta1", *alphas), f"{name.lower()}s", decode, optional=True)


def _as_reported(machine: Template, status: _InfrastructureTemplateStatus) -> Template:
    """AWS and Azure leave the GPUs out."""
    reported = positive(amounts_of(status.capacity))
    sizes = {name: reported[name] for name in (CPU, MEMORY, DISK, PODS) if name in reported}
    resource = next(filter(vendor_of_resource, reported), "")
    labels = FrozenMap({"kubernetes.io/arch": status.node_info.architecture} if status.node_info.architecture else {})
    hints = Hints(gpus=reported.get(resource), resource=resource, labels=labels)
    return msgspec.structs.replace(machine, capacity=FrozenMap(sizes | machine.capacity), hints=hints)


TEMPLATE_KINDS = tuple(map(template_kind, _READERS))


def in_failure_domain(machine: Template, failure_domain: str) -> Template:
    if machine.platform == "Azure":
        return msgspec.structs.replace(machine, zone_number=failure_domain or machine.zone_number)
    pattern = _REGION_OF_ZONE.get(machine.platform)
    region = pattern.match(failure_domain) if pattern else None
    return msgspec.structs.replace(machine, zone=failure_domain, region=region[0]) if region else machine
