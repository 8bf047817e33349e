"""What a command that does not read the whole cluster takes from it: the GPUPools, and the namespaces' labels."""

from typing import Any

from gpu_autoscale.cli.input.cluster import connect
from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.snapshot import decode_object
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.snapshot import Unreadable


def pools_if_any(source: ReadOptions) -> list[Pool]:
    """None where there is no cluster, no CRD or no right to list them."""
    try:
        return [each.pool for each in _decoded(source, kinds.GPU_POOL)]
    except UserError:
        return []


def namespace_labels(source: ReadOptions, key: str) -> dict[str, str]:
    return {each.name: each.labels[key] for each in _decoded(source, kinds.NAMESPACE) if each.labels.get(key)}


def _decoded(source: ReadOptions, kind: Kind) -> list[Any]:
    from gpu_autoscale.cluster.listing import Listing

    if source.snapshot:
        return read_saved(source.snapshot).decoded(kind)
    found = (decode_object(kind, raw) for raw in Listing(connect(source), kind))
    return [each for each in found if not isinstance(each, Unreadable)]
