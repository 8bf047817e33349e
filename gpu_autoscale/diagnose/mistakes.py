"""Mistakes in a container's resources, which the API server rejects or, worse, accepts."""

import difflib
from collections.abc import Iterator

from gpu_autoscale.catalog.accelerators import mig_geometries, vendors
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import MIG_PREFIX
from gpu_autoscale.model.quantities import CPU, DISK, GPU, MEMORY, parse_quantity
from gpu_autoscale.model.workloads import Container, Workload
from gpu_autoscale.planner.fit.gpu_use import HAMI_RESOURCES

_STANDARD = (CPU, MEMORY, DISK)
_VERY_LIKE = 0.85


def mistakes_in(workload: Workload, analysis: Analysis) -> list[str]:
    if workload.invalid:
        return [workload.invalid]
    containers = (container for part in workload.parts for container in part.containers)
    return list(dict.fromkeys(mistake for container in containers for mistake in _in_container(container, analysis)))


def misspelt(name: str, analysis: Analysis) -> str:
    """A name that some node offers is right, however odd."""
    if name in _STANDARD or name.startswith("hugepages-") or name in (*analysis.offered, *HAMI_RESOURCES):
        return ""
    profiles = {MIG_PREFIX + profile for geometry in mig_geometries().values() for profile in geometry.profiles}
    right = {*_STANDARD, *profiles, *analysis.offered, *(vendor.resource for vendor in vendors().values())}
    odd_slice = name.startswith(MIG_PREFIX) and not name.removesuffix(".shared").removesuffix(".me").endswith("gb")
    if name in right or (analysis.is_accelerator(name) and not odd_slice):
        return ""
    if "/" in name and any(each.shape and not each.shape.learned for _, each in analysis.node_group_reports):
        # A pool that has never run may have a device whose name is much like another node's.
        right = {each for each in right if "/" not in each or analysis.is_accelerator(each)}
    like = difflib.get_close_matches(name.lower(), right, n=1, cutoff=_VERY_LIKE if "/" in name else 0.6)
    if "gpu" in name.lower() and ("/" not in name or (name.lower().startswith("nvidia") and not like)):
        like = [GPU]
    if like:
        return f"{name} is not a resource: did you mean {like[0]}?"
    return "" if "/" in name else f"{name} is not a resource."


def _in_container(container: Container, analysis: Analysis) -> Iterator[str]:
    for name in {**container.limits, **container.requests}:
        try:
            mistake = misspelt(name, analysis) or _in_amounts(
                name, container.requests.get(name), container.limits.get(name)
            )
        except UserError as error:
            mistake = str(error)
        if mistake:
            yield f"Container {container.name}: {mistake}"


def _in_amounts(name: str, request: str | None, limit: str | None) -> str:
    amounts = [parse_quantity(text) for text in (request, limit) if text is not None]
    if "/" not in name:
        return f"its {name} request, {request}, is above its limit, {limit}." if amounts[0] > amounts[-1] else ""
    if any(amount.denominator != 1 for amount in amounts):
        written = request if request is not None and amounts[0].denominator != 1 else limit
        return f"{name} is {written}, but must be a whole number. For part of a GPU, use a MIG slice or time-slicing."
    if limit is None:
        return f"it requests {name} with no limit. Set limits.{name} to {request}."
    if amounts[0] != amounts[-1]:
        return f"its {name} request, {request}, must equal its limit, {limit}. Set only the limit."
    return ""
