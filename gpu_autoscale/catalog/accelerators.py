"""Vendors and models of accelerators, and how each model can be partitioned."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from gpu_autoscale.catalog.tables import read_tables
from gpu_autoscale.model.base import EMPTY, Frozen

SLICER_PREFIX = "mig.das.com/"
_COMPANION = re.compile(
    r"^(vpc\.amazonaws\.com|rdma|openshift\.io)/|kubevirt\.io/|^nvidia\.com/hostdev|sriov|rdma|mlnx"
)


class Vendor(Frozen, frozen=True, kw_only=True, forbid_unknown_fields=True):
    resource: str
    resources: tuple[str, ...]
    for_vms: tuple[str, ...] = ()
    dra_driver: str = ""
    detected: tuple[str, ...] = ()
    managed: str = ""
    domains: tuple[str, ...] = ()
    labels: Mapping[str, str] = EMPTY


class GpuModel(Frozen, frozen=True, kw_only=True, forbid_unknown_fields=True):
    vendor: str
    product: str = ""
    memory_mib: int = 0
    family: str = ""
    compute: str = ""
    mig: str = ""
    pci_ids: tuple[int, ...] = ()
    attached_as: tuple[str, ...] = ()
    also: Mapping[str, int] = EMPTY


class MigGeometry(Frozen, frozen=True, forbid_unknown_fields=True):
    profiles: dict[str, int]
    balanced: dict[str, int]


@cache
def vendors() -> Mapping[str, Vendor]:
    return read_tables("vendors.toml", Vendor)


@cache
def models() -> Mapping[str, GpuModel]:
    return read_tables("models.toml", GpuModel)


@cache
def mig_geometries() -> Mapping[str, MigGeometry]:
    return read_tables("mig.toml", MigGeometry)


@cache
def product_labels() -> tuple[str, ...]:
    """The labels in which vendors name the model."""
    return tuple(key for vendor in vendors().values() for key, text in vendor.labels.items() if text == "{product}")


@lru_cache(maxsize=1024)
def vendor_of_resource(resource: str) -> Vendor | None:
    for vendor in vendors().values():
        if any(fnmatchcase(resource, pattern) for pattern in (*vendor.resources, *vendor.for_vms)):
            return vendor
    return None


@lru_cache(maxsize=1024)
def is_vm_resource(resource: str) -> bool:
    return any(fnmatchcase(resource, pattern) for vendor in vendors().values() for pattern in vendor.for_vms)


def is_slicer_resource(resource: str) -> bool:
    """A MIG profile that the Dynamic Accelerator Slicer cuts when a pod asks for it."""
    return resource.startswith((SLICER_PREFIX, "instaslice.redhat.com/mig-"))


def is_companion_resource(resource: str) -> bool:
    """A network or virtualisation device, which GPU pods often request beside their GPUs."""
    return _COMPANION.search(resource) is not None


def vendor_of_driver(dra_driver: str) -> Vendor | None:
    return next((vendor for vendor in vendors().values() if dra_driver and vendor.dra_driver == dra_driver), None)


def model_of_product(product: str) -> GpuModel | None:
    """The model behind a product label, with or without the suffixes for MIG and sharing."""
    plain = product.removesuffix("-SHARED").partition("-MIG-")[0]
    return next((model for model in models().values() if plain and model.product == plain), None)


def attached_model(name: str) -> GpuModel | None:
    return next((model for model in models().values() if name in model.attached_as), None)


def models_named(text: str) -> list[str]:
    """The models that people mean by `a100`, `A100 80GB` or `NVIDIA-L4`."""
    words = re.sub("^(nvidia-|tesla-)+|gb$", "", "-".join(re.findall("[a-z0-9]+", text.lower())))
    return [
        name
        for name, model in models().items()
        if words and (f"{name.lower()}-".startswith(f"{words}-") or text == model.product)
    ]
