"""`uninstall`: it takes away what is ours, and never a Machine."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import tenacity

from gpu_autoscale.cli.input.cluster import connect, read_cluster
from gpu_autoscale.cli.install import image, manifests
from gpu_autoscale.cli.install.install import MADE_BY
from gpu_autoscale.cli.install.manifests import NAME, Document
from gpu_autoscale.cli.install.wanted import DEPLOYMENT, RBAC
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cli.output import Styled, as_yaml, item, note, say, write_file
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.objects import Objects, manager_of, reference, title, wait_until
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.codec.node_groups.annotations import REMOVAL, RESIZED, USABLE_AT
from gpu_autoscale.codec.ours.pools import API_VERSION
from gpu_autoscale.codec.ours.record import LABEL
from gpu_autoscale.codec.ours.state import STATE_NAME
from gpu_autoscale.codec.ours.summary import SUMMARY_NAME
from gpu_autoscale.diagnose.wording import PLUGIN, listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import Machine, NodeGroupSpec
from gpu_autoscale.model.nodes import DOMAIN
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.text import count

SETTLE_SECONDS = 120
# These are in whichever namespace the GPU Operator or Cluster API has.
_ANYWHERE = (manifests.GPU_CONFIG_ROLE, f"{NAME}-cluster-api", f"{NAME}-idle-gpus")
_again_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)


def uninstall(source: ReadOptions, save: str, *, wait: bool, confirm: Callable[[str], None]) -> None:
    objects = Objects(connect(source))
    if Path(save).exists():
        raise UserError(f"{save} exists, and may be the only copy of earlier pools.", "Give --save another name.")
    pools, installed = objects.find(reference(API_VERSION, "GPUPool")), list(_installed(objects))
    if not installed:
        say("gpu-autoscale is not installed in this cluster.")
        return
    confirm(f"Remove gpu-autoscale and {count(len(pools), 'pool')} from {objects.api.server}, and keep every Machine?")

    def look() -> Snapshot:
        return read_cluster(objects.api, source, discover=True).analyse().snapshot

    _save(objects, pools, save)
    for pool in pools:
        objects.patch(pool, {"spec": {"mode": "Advise"}})
    running = objects.get(DEPLOYMENT)
    if wait and running:
        say("Waiting for removals that are under way.")
        wait_until(lambda: not any(each.removal for each in look().node_groups), SETTLE_SECONDS)
    if manager := manager_of(running):
        cause = f"The pools are saved and only advise now, but {manager} would start the scaler again."
        raise UserError(cause, f"Remove it from {manager}, and then run this again for what is left.")
    _stop(objects, wait)
    _save(objects, pools, save)  # with the last of the record
    snapshot = _again_on_conflict(lambda: _lift_marks(objects, look()))()
    _delete(objects, list(_installed(objects)))
    _say_what_is_billed(snapshot, pools)


def _installed(objects: Objects) -> Iterator[Document]:
    """Whichever way it was installed, in an order in which no right outlasts its policy."""
    keys = dict.fromkeys(("client-secret", "cookie-secret"), "")
    documents = [
        *manifests.installation(advisor=False, image=None, gpu_operator_namespace=NAME, cluster_api_namespaces=[NAME]),
        *manifests.monitoring_installation(""),
        *manifests.reclaim_installation(None),
        *manifests.ui_installation(None, "", keys),
        *image.build_objects(),
        *(reference("v1", "ConfigMap", name, NAME) for name in (STATE_NAME, SUMMARY_NAME)),
        *(
            reference("coordination.k8s.io/v1", "Lease", name, NAME)
            for name in (kinds.SCALER_LEASE, kinds.ADVISOR_LEASE)
        ),
    ]
    yield from _record(objects)
    for document in reversed(documents):
        name = document["metadata"]["name"]
        if name in _ANYWHERE:
            anywhere = reference(document["apiVersion"], document["kind"])
            yield from objects.find(anywhere, fieldSelector=f"metadata.name={name}")
        elif (live := objects.get(document)) and (document["kind"] != "Namespace" or _we_made(live)):
            yield live


def _we_made(found: Document) -> bool:
    return bool(MADE_BY.items() <= found["metadata"].get("labels", {}).items())


def _record(objects: Objects) -> list[Document]:
    return objects.find(reference("v1", "ConfigMap", namespace=NAME), labelSelector=LABEL)


def _save(objects: Objects, pools: Sequence[Document], path: str) -> None:
    """In a form that can be applied again."""
    kept = ("name", "namespace", "labels", "annotations")
    documents = (*pools, *_record(objects))
    items = [each | {"metadata": {k: v for k, v in each["metadata"].items() if k in kept}} for each in documents]
    write_file(path, as_yaml([{"apiVersion": "v1", "kind": "List", "items": items}]))


def _stop(objects: Objects, wait: bool) -> None:
    """Its rights go too, so that a pod which is slow to end can write nothing."""
    objects.delete(DEPLOYMENT)
    if wait:
        pods = reference("v1", "Pod", namespace=NAME)
        wait_until(lambda: not objects.find(pods, labelSelector=f"app.kubernetes.io/name={NAME}"), 45)
    bindings = [each for each in _installed(objects) if each["apiVersion"] == RBAC and "roleRef" in each]
    _delete(objects, bindings)


def _lift_marks(objects: Objects, snapshot: Snapshot) -> Snapshot:
    going: set[str] = set()
    for group in snapshot.node_groups:
        machines = [each for each in snapshot.machines if each.node_group == group.name and not each.deleting]
        marked = [each for each in machines if each.marked]
        if marked and len(machines) > group.replicas:
            # Without the mark, its controller could delete a busy Machine in this one's place.
            going |= {each.node for each in marked}
            note(f"{group.ref} has yet to delete {listed(each.name for each in marked)}, so that mark and taint stay.")
        elif not api_of(group).in_management_cluster:
            _clear(objects, group, machines)
    for node in snapshot.nodes:
        if node.name not in going and any(taint.ours for taint in node.taints):
            live = objects.get(reference("v1", "Node", node.name))
            if live:
                taints = [each for each in live["spec"].get("taints", ()) if not each["key"].startswith(f"{DOMAIN}/")]
                version = {"resourceVersion": live["metadata"]["resourceVersion"]}
                objects.patch(live, {"metadata": version, "spec": {"taints": taints}})
    return snapshot


def _clear(objects: Objects, group: NodeGroupSpec, machines: Sequence[Machine]) -> None:
    api = api_of(group)

    def patch(kind: kinds.Kind, name: str, metadata: Document) -> None:
        namespace, bare = api.locate(name)
        objects.patch(reference(f"{kind.group}/", kind.name, bare, namespace), {"metadata": metadata})

    if group.removal or group.resized or any(each.marked for each in machines):  # and its replicas are still as read
        cleared = dict.fromkeys((REMOVAL, RESIZED))
        patch(api.group_kind, group.name, {"resourceVersion": group.resource_version, "annotations": cleared})
    for machine in machines:
        if machine.marked or machine.usable_at:
            keys = (USABLE_AT, api.delete_mark) if machine.marked else (USABLE_AT,)
            patch(api.machine_kind, machine.name, {"annotations": dict.fromkeys(keys)})


def _delete(objects: Objects, found: Sequence[Document]) -> None:
    for each in found:
        if manager := manager_of(each):
            note(f"{title(each)} stays, because {manager} manages it.")
        elif not each["metadata"].get("deletionTimestamp"):
            objects.delete(each)
            item(Styled("deleted", "dim"), title(each))


def _say_what_is_billed(snapshot: Snapshot, pools: Sequence[Document]) -> None:
    groups = {name for pool in snapshot.pools for name in pool.node_groups} if pools else set()
    billed = [each.node or each.name for each in snapshot.machines if each.node_group in groups and not each.deleting]
    say()
    say("gpu-autoscale is uninstalled.", "bold")
    if billed:
        say(f"Still billed, and now scaled by nothing: {listed(billed, most=20)}.", "warn")
        say(f"`{PLUGIN} init --stock` hands their node groups to the cluster autoscaler.")
