"""What a cloud requires of a machine with GPUs. The Machine API's webhooks check almost none of it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpu_autoscale.catalog.accelerators import GpuModel, attached_model
from gpu_autoscale.catalog.instances import architecture, instance_type
from gpu_autoscale.model.machines import Template

Spec = Mapping[str, Any]  # a providerSpec's value
HYPERDISK = "hyperdisk-balanced"
_NEEDS_HYPERDISK = ("a3-ultra", "a4", "g4")


class Fault(NamedTuple):
    id: str
    message: str
    fix: str


def field(value: Any, *path: str) -> Any:
    """None where the path does not exist, whatever shape the object has."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def boot_disk(spec: Spec) -> dict[str, Any]:
    """On GCP."""
    disks = spec.get("disks")
    return next((disk for disk in disks if field(disk, "boot")), {}) if isinstance(disks, list) else {}


def image_of(spec: Spec) -> str:
    """Empty in a snapshot, which leaves it out with all that these rules read."""
    azure = " ".join(str(field(spec, "image", key) or "") for key in ("resourceID", "offer", "sku", "version"))
    return str(field(spec, "ami", "id") or boot_disk(spec).get("image") or azure.strip())


def model_of(template: Template) -> GpuModel | None:
    known = instance_type(template.platform, template.instance_type)
    return attached_model(template.attached_gpu) or (known.model if known else None)


def gcp_disk_type(machine_type: str, given: str) -> str:
    """The given type, if the machine can boot from it."""
    if machine_type.startswith(_NEEDS_HYPERDISK):
        return HYPERDISK
    if given == HYPERDISK and not machine_type.startswith("a3"):
        return "pd-balanced"
    return "pd-balanced" if given == "pd-standard" and machine_type.startswith(("g2", "a3")) else given


def lacks_accelerated_networking(model: GpuModel) -> bool:
    """Azure's sizes with these GPUs."""
    return model.family in ("kepler", "maxwell")


def faults(spec: Spec, template: Template, image_architecture: str) -> Iterator[Fault]:
    """`image_architecture` is empty where it is not known."""
    model, name = model_of(template), template.instance_type
    if not image_of(spec) or model is None:
        return
    needed = architecture(template.platform, name)
    if image_architecture not in ("", needed):
        message = f"{name} is {needed}, and the boot image is for {image_architecture}."
        yield Fault("WrongArchitecture", message, f"Use an {needed} image, which takes a multi-architecture cluster.")
    if model.vendor == "nvidia" and _has_secure_boot(spec):
        message = "Secure Boot is on, and keeps the GPU Operator's unsigned driver from loading."
        yield Fault("SecureBoot", message, "Turn it off for GPU machines, unless you sign the driver yourself.")
    if template.platform == "Azure":
        yield from _on_azure(spec, name, model)
    if template.platform == "GCP":
        yield from _on_gcp(spec, template)


def _has_secure_boot(spec: Spec) -> bool:
    settings = field(spec, "securityProfile", "settings")
    azure = (field(settings, kind, "uefiSettings", "secureBoot") for kind in ("trustedLaunch", "confidentialVM"))
    return "Enabled" in (field(spec, "shieldedInstanceConfig", "secureBoot"), *azure)


def _on_azure(spec: Spec, size: str, model: GpuModel) -> Iterator[Fault]:
    if re.search("_A100_|_H[12]00_|_GB[23]00_|_MI300X_|_RTXPRO|_V710_|ND96asr|ND40rs", size) and _is_generation_1(spec):
        message = f"{size} boots only a Generation 2 image, and this one is Generation 1."
        yield Fault("WrongImageGeneration", message, "Use the cluster's image whose name ends in -gen2.")
    if spec.get("acceleratedNetworking") and lacks_accelerated_networking(model):
        message = f"{size} has no accelerated networking, so its Machines fail."
        yield Fault("NoAcceleratedNetworking", message, "Set acceleratedNetworking to false.")


def _is_generation_1(spec: Spec) -> bool:
    if resource_id := field(spec, "image", "resourceID"):
        return "gen2" not in str(resource_id)
    sku = str(field(spec, "image", "sku"))
    return "gen1" in sku if field(spec, "image", "type") == "MarketplaceWithPlan" else not re.search("v2|gen2", sku)


def _on_gcp(spec: Spec, template: Template) -> Iterator[Fault]:
    name = template.instance_type
    if spec.get("onHostMaintenance") == "Migrate":
        yield Fault("LiveMigration", "GCP cannot migrate a machine with GPUs.", "Set onHostMaintenance to Terminate.")
    if template.spot and spec.get("restartPolicy") == "Always":
        yield Fault("SpotRestarts", "A spot Machine with restartPolicy Always fails.", "Set restartPolicy to Never.")
    if template.attached_gpu and not name.startswith(("n1-", "custom-")):
        yield Fault("GpusNotAttachable", f"GPUs are attached only to N1 types, and not to {name}.", "Remove `gpus`.")
    given = str(boot_disk(spec).get("type") or "pd-standard")  # the webhook's default
    if (usable := gcp_disk_type(name, given)) != given:
        yield Fault("WrongDiskType", f"{name} cannot boot from {given}.", f"Set the boot disk's type to {usable}.")
