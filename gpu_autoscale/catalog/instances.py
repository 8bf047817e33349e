"""The clouds' instance types."""

import csv
import re
from collections.abc import Mapping
from functools import cache

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import GpuModel, models
from gpu_autoscale.catalog.tables import read_tables, read_text
from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.quantities import MIB

# GCP writes the size of a custom machine into its name: custom-8-32768, g2-custom-8-40960.
_CUSTOM = re.compile(r"(?:([a-z0-9]+)-)?custom-([0-9]{1,4})-([0-9]{1,8})(?:-ext)?")
# So does IBM Cloud for every profile with GPUs: gx3-16x80x1l4 has 16 CPUs, 80 GiB and one L4.
_IBM_GPU_PROFILE = re.compile(r"gx[0-9a-z]+-([1-9][0-9]{0,3})x([1-9][0-9]{0,4})x([1-9][0-9]?)([a-z][a-z0-9]*)")
_ARM = {"AWS": r"a1\.|[a-z]+[0-9]+g|p6e-gb", "Azure": "Standard_[A-Z]+[0-9]+p|.*_GB[23]00_", "GCP": "t2a|[cn]4a|a4x"}
_IBM_MODELS = {
    "v100": "V100-PCIe",
    "l4": "L4",
    "l40s": "L40S",
    "a100p": "A100-80-PCIe",
    "h100": "H100",
    "h200": "H200",
    "b300": "B300",
    "gaudi3": "Gaudi3",
    "mi300x": "MI300X",
}


class InstanceType(Frozen, frozen=True, kw_only=True):
    name: str = ""  # as its cloud spells it
    cpus: int
    memory: int  # bytes
    gpus: int = 0
    model: GpuModel | None = None
    model_name: str = ""
    labels: FrozenMap[str] = EMPTY


@cache
def instance_types() -> Mapping[tuple[str, str], InstanceType]:
    """By platform and name, in lower case because Azure ignores case."""
    lines = (line for line in read_text("instances.csv").splitlines() if not line.startswith("#"))
    return {
        (row["platform"], row["name"].lower()): InstanceType(
            name=row["name"],
            model_name=row["model"].partition(":")[0],
            cpus=int(row["cpus"]),
            memory=round(float(row["memory_gib"]) * 1024) * MIB,
            gpus=int(row["gpus"]),
            model=_model(*row["model"].split(":")) if row["model"] else None,
            labels=FrozenMap([row["label"].split("=")]) if row["label"] else EMPTY,
        )
        for row in csv.DictReader(lines)
    }


def _model(name: str, memory_mib: str = "") -> GpuModel:
    return replace(models()[name], memory_mib=int(memory_mib)) if memory_mib else models()[name]


def instance_type(platform: str, name: str) -> InstanceType | None:
    if platform == "IBMCloud":
        return _ibm_profile(name)
    custom = _CUSTOM.fullmatch(name) if platform == "GCP" else None
    if not custom:
        return instance_types().get((platform, name.lower()))
    family, cpus, memory_mib = custom.groups()
    standard = instance_types().get((platform, f"{family}-standard-{cpus}"))
    return InstanceType(
        cpus=int(cpus),
        memory=int(memory_mib) * MIB,
        gpus=standard.gpus if standard else 0,
        model=standard.model if standard else None,
    )


def architecture(platform: str, name: str) -> str:
    """Of any instance type, by its cloud's naming rules."""
    return "arm64" if re.match(_ARM.get(platform, "$"), name, re.IGNORECASE) else "amd64"


def _ibm_profile(name: str) -> InstanceType | None:
    found = _IBM_GPU_PROFILE.fullmatch(name)
    if not found:
        return None
    cpus, memory_gib, gpus, suffix = found.groups()
    model = models()[_IBM_MODELS[suffix]] if suffix in _IBM_MODELS else None
    return InstanceType(cpus=int(cpus), memory=int(memory_gib) * 1024 * MIB, gpus=int(gpus), model=model)


@cache
def platform_labels() -> Mapping[str, dict[str, str]]:
    return read_tables("platforms.toml", dict[str, str])
