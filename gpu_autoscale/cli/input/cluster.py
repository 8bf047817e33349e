"""Lists a cluster's objects once, as far as the user's rights allow."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from gpu_autoscale.cli.input.node_groups import add_node_groups
from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.cli.input.summary import add_summary
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.plugin import evidence, workload_kinds
from gpu_autoscale.diagnose.analysis import ESSENTIAL, missing_rights
from gpu_autoscale.model.snapshot import UnavailableApi

if TYPE_CHECKING:
    from gpu_autoscale.cluster.api import Api

_IN_OWN_PROJECT = (
    kinds.POD,
    kinds.EVENT,
    kinds.VOLUME_CLAIM,
    evidence.JOB,
    evidence.LOCAL_QUEUE,
    evidence.QUEUED_WORK,
    workload_kinds.LLM_CONFIG,
    workload_kinds.HARDWARE_PROFILE,
)


def read(
    source: ReadOptions,
    extras: Sequence[Kind] = (),
    *,
    history: bool = False,
    namespaces: Collection[str] | None = None,
    summary: bool = False,
    discover: bool = False,
    warnings: bool = False,
) -> Reading:
    """What a plan depends on, and `extras`.

    `history` adds the Events and Succeeded pods of the namespace in view. With `namespaces`, workloads and what bears
    on them are listed only there and in the namespace in view, which needs no cluster-wide right. `summary` adds the
    scaler's summary, if this account may not list what a plan depends on. `discover` adds the MachineDeployments and
    NodePools that no pool names. `warnings` adds the Warning Events of nodes, Machines and the GPU Operator's pods.
    """
    if source.snapshot:
        return read_saved(source.snapshot)
    wanted = {"history": history, "summary": summary, "discover": discover, "warnings": warnings}
    return read_cluster(connect(source), source, extras, namespaces=namespaces, **wanted)


def connect(source: ReadOptions) -> "Api":
    from gpu_autoscale.cluster.api import Api
    from gpu_autoscale.cluster.credentials import Login

    return Api(Login(kubeconfig=source.kubeconfig or "", context=source.context or ""))


def read_cluster(
    api: "Api",
    source: ReadOptions,
    extras: Sequence[Kind] = (),
    *,
    history: bool = False,
    namespaces: Collection[str] | None = None,
    summary: bool = False,
    discover: bool = False,
    warnings: bool = False,
) -> Reading:
    from gpu_autoscale.cluster.listing import list_all

    own = source.namespace or api.namespace or "default"
    in_view = "" if source.all_namespaces else own
    wanted = {kind: kind for kind in (*kinds.KINDS, *extras)}  # what to list, and the kind to file it under
    if namespaces is not None and in_view:
        for kind in set(extras) & set(workload_kinds.NAMESPACED) - set(kinds.KINDS):
            del wanted[kind]
            wanted |= {replace(kind, namespace=each): kind for each in (in_view, *namespaces)}
    wanted[replace(kinds.LEASE, namespace=source.scaler_namespace)] = kinds.LEASE
    if history:
        wanted |= {replace(kind, namespace=in_view): kind for kind in (kinds.EVENT, evidence.JOB)}
        wanted[replace(kinds.POD, namespace=in_view, field_selector="status.phase=Succeeded")] = kinds.POD
    found, refused = list_all(api, list(wanted), source.scaler_namespace)
    if kinds.JOB in refused:  # only consolidation needs every Job, and it says so itself where one is missing
        del wanted[kinds.JOB]
    quiet = {kind for kind in refused if wanted.get(kind) in workload_kinds.IF_ALLOWED}
    wanted = {kind: filed for kind, filed in wanted.items() if kind not in quiet}
    refused = {kind: error for kind, error in refused.items() if kind not in quiet}
    forbidden = _served(api, [kind for kind in wanted if kind in refused and refused[kind].status == 403])
    reading = Reading(cluster_time(api), namespace=own)
    reading.forbidden = list(dict.fromkeys(_describe_right(kind, source) for kind in forbidden))
    broken = {kind.resource: error.cause for kind, error in refused.items() if error.status not in (403, 404)}
    reading.unavailable = [UnavailableApi(resource, cause) for resource, cause in sorted(broken.items())]
    reading.read = {kind.resource for kind in wanted} - {kind.resource for kind in forbidden} - broken.keys()
    if narrowed := {replace(k, namespace=own): wanted[k] for k in forbidden if wanted[k] in _IN_OWN_PROJECT}:
        wanted |= narrowed
        in_project = list_all(api, list(narrowed))[0]
        found |= in_project
        reading.read_in_project = {kind.resource for kind in in_project}
    if kinds.NAMESPACE in forbidden and workload_kinds.SCHEDULER in extras:
        with suppress(ApiError):  # its members may get it, for its node selector
            found[kinds.NAMESPACE] = [api.get(kinds.NAMESPACE.path(name=own))]
    for kind, items in found.items():
        reading.objects[wanted[kind]] += items
    if not any(kind in ESSENTIAL for kind in forbidden):
        if warnings and not (history and source.all_namespaces):
            _add_warnings(reading, api, skip=in_view if history else "")
        add_node_groups(reading, api, source.management_kubeconfig or "", discover=discover)
    if summary and missing_rights(reading.forbidden, reading.pools()):
        add_summary(reading, api, source.scaler_namespace)
    return reading


def _add_warnings(reading: Reading, api: "Api", skip: str) -> None:
    """They only add to an answer, so a refusal is not worth a note."""
    from gpu_autoscale.cluster.listing import list_all

    homes = {"default", kinds.MACHINE_API, *(stack.namespace for stack in reading.decoded(kinds.CLUSTER_POLICY))}
    wanted = [replace(kinds.EVENT, namespace=each, field_selector="type=Warning") for each in homes - {skip}]
    for items in list_all(api, wanted)[0].values():
        reading.objects[kinds.EVENT] += items


def _served(api: "Api", refused: list[Kind]) -> list[Kind]:
    """The kinds that are installed. The API server checks rights first, so it answers 403 for the others too."""
    groups = msgspec.json.decode(api.get("/apis")).get("groups", ()) if refused else ()
    names = {"", *(group["name"] for group in groups)}
    if evidence.FLAVOR.group not in names:  # with no Kueue, its ConfigMap is of no interest
        refused = [kind for kind in refused if kind != evidence.KUEUE_CONFIG]
    return [kind for kind in refused if kind.group in names]


def _describe_right(kind: Kind, source: ReadOptions) -> str:
    namespace = source.scaler_namespace if kind is kinds.STATE else kind.namespace
    if kind.field_selector.startswith("metadata.name=") and not namespace:
        return f"{kind.resource} named {kind.field_selector.partition('=')[2]}"
    return f"{kind.resource} in {namespace}" if namespace else kind.resource


def cluster_time(api: "Api") -> float:
    """The API server's time if the local clock is off, because ages and deadlines come from the server's timestamps."""
    theirs, ours = api.server_time(), time.time()
    return ours if theirs is None or abs(ours - theirs) < 3 else theirs
