"""From objects to a Snapshot, the same way for watches, lists and files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.core.devices import assemble_devices
from gpu_autoscale.codec.core.storage import assemble_storage
from gpu_autoscale.codec.gpu.operator import assemble_gpu_stack, policy_in_force, with_validators_marked
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.node_groups.api import NodeGroupApi
from gpu_autoscale.codec.ours.state import State
from gpu_autoscale.codec.ours.status import restore_memory
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.snapshot import Snapshot, Unreadable

Decoded = Mapping[Kind, Iterable[Any]]  # what `decode_object` gave; a kind that is left out has no objects


def decode_snapshot(objects: Mapping[Kind, Iterable[Json]]) -> Snapshot:
    """What the leader would plan on: its settings and memory come from the state ConfigMap and pool status."""
    decoded = {kind: [decode_object(kind, raw) for raw in items] for kind, items in objects.items()}
    state = _state(decoded)
    snapshot = assemble(decoded, state.policy, stored_memory(decoded))
    if state.gpu_settings and not decoded.get(kinds.OPERATOR_CONFIG):
        return replace(snapshot, gpu_stack=replace(snapshot.gpu_stack, **asdict(state.gpu_settings)))
    return snapshot


def decode_object(kind: Kind, raw: Json) -> Any:
    """The model's object, or an Unreadable."""
    try:
        return kind.decode(raw)
    except Exception as error:  # whatever one object holds, it must not stop the others from being seen
        return as_unreadable(kind, raw, error)


def assemble(decoded: Decoded, policy: Policy, memory: Memory) -> Snapshot:
    unreadable: list[Unreadable] = []

    def of(kind: Kind) -> list[Any]:
        readable: list[Any] = []
        for each in decoded.get(kind, ()):
            if type(each) is Unreadable:
                unreadable.append(each)
            else:
                readable.append(each)
        return readable

    of(kinds.STATE)  # its contents come as `policy` and `memory`, but it may be unreadable like any other
    pools = sorted((record.pool for record in of(kinds.GPU_POOL)), key=lambda pool: pool.name)
    drivers = {device.driver for pool in pools for device in pool.node.devices}
    dra = (of(kinds.RESOURCE_SLICE), of(kinds.DEVICE_CLASS), of(kinds.RESOURCE_CLAIM), of(kinds.CLAIM_TEMPLATE))
    daemon_sets = tuple(of(kinds.DAEMON_SET))
    gpu_stack = assemble_gpu_stack(
        of(kinds.CLUSTER_POLICY),
        of(kinds.GPU_CLUSTER),
        of(kinds.OPERATOR_CONFIG),
        of(kinds.KUBELET_CONFIG),
        daemon_sets,
    )
    node_groups = node_group_apis.assemble(of)
    namespaces = of(kinds.NAMESPACE)
    return Snapshot(
        pools=pools,
        node_groups=node_groups.groups,
        machines=node_groups.machines,
        nodes=of(kinds.NODE),
        pods=with_validators_marked(of(kinds.POD), gpu_stack),
        daemon_sets=daemon_sets,
        namespaces={namespace.name: namespace.labels for namespace in namespaces},
        namespace_uids={namespace.name: namespace.uid for namespace in namespaces if namespace.uid},
        budgets=of(kinds.BUDGET),
        jobs=of(kinds.JOB),
        gpu_stack=gpu_stack,
        storage=assemble_storage(of(kinds.VOLUME_CLAIM), of(kinds.VOLUME), of(kinds.STORAGE_CLASS), of(kinds.CSI_NODE)),
        devices=assemble_devices(*dra, declared_drivers=drivers),
        gangs=[gang for kind in kinds.GANGS for gang in of(kind)],
        provisioning_requests=of(kinds.PROVISIONING_REQUEST),
        priorities=dict(of(kinds.PRIORITY_CLASS)),
        pod_templates=of(kinds.POD_TEMPLATE),
        unreadable=list(dict.fromkeys(unreadable)),  # a failed pod can be in two lists
        policy=policy,
        memory=memory,
    )


def stored_memory(decoded: Decoded) -> Memory:
    state = _state(decoded)
    memory = restore_memory(_readable(decoded.get(kinds.GPU_POOL, ())), state.spend)
    return replace(memory, health=state.health, evictions=state.evictions)


def without_groups(snapshot: Snapshot, groups: Sequence[Unreadable]) -> Snapshot:
    """Sets aside node groups of which some part could not be listed, so that nothing acts on the other parts."""
    if not groups:
        return snapshot
    names = {group.name for group in groups}
    return replace(
        snapshot,
        node_groups=[group for group in snapshot.node_groups if group.name not in names],
        machines=[machine for machine in snapshot.machines if machine.node_group not in names],
        unreadable=[*snapshot.unreadable, *groups],
    )


def operator_namespace(cluster_policies: Iterable[Any]) -> str | None:
    """Where the GPU Operator's ConfigMaps are. None without a ClusterPolicy: our Role there may not exist then."""
    return policy_in_force(_readable(cluster_policies)).namespace or None


def _readable(objects: Iterable[Any]) -> list[Any]:
    return [each for each in objects if not isinstance(each, Unreadable)]


def _state(decoded: Decoded) -> State:
    return next(iter(_readable(decoded.get(kinds.STATE, ()))), State())


def as_unreadable(kind: Kind, raw: Json, error: Exception) -> Unreadable:
    tree = readable_part(raw)
    name = _text(tree, "metadata", "name")
    if not kind.namespace and (namespace := _text(tree, "metadata", "namespace")):
        name = f"{namespace}/{name}"
    api = node_group_apis.api_of_kind(kind)
    if api and kind is api.machine_kind:
        parent = _group_of_machine(api, tree)
    elif _text(tree, "status", "phase") in ("Succeeded", "Failed"):
        parent = ""  # a pod that has ended holds nothing on its node
    else:
        parent = _text(tree, "spec", "nodeName")
    why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
    return Unreadable(kind=kind.name, name=name, parent=parent, uid=_text(tree, "metadata", "uid"), error=why)


def _group_of_machine(api: NodeGroupApi, tree: Any) -> str:
    try:
        return api.group_of_machine(tree["metadata"])
    except (LookupError, TypeError, AttributeError):
        return ""


def _text(tree: Any, *path: str | int) -> str:
    try:
        for step in path:
            tree = tree[step]
    except (LookupError, TypeError):
        return ""
    return tree if isinstance(tree, str) else ""
