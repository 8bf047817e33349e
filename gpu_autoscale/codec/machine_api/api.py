"""MachineSets as node groups."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.machine_api.machines import AUTOSCALER_ANNOTATIONS, DELETE_MARK, SET_LABEL, with_autoscalers
from gpu_autoscale.codec.node_groups.api import Assembled, Listed, NodeGroupApi, Objects
from gpu_autoscale.model.machines import GroupKind


def _to_list(names: Collection[str], objects: Objects) -> Iterable[Listed]:
    return [Listed(kind, kinds.MACHINE_API) for kind in MACHINE_SETS.kinds] if names else []


def _assemble(objects: Objects) -> Assembled:
    groups = with_autoscalers(objects(kinds.MACHINE_SET), objects(kinds.MACHINE_AUTOSCALER))
    return Assembled(groups, list(objects(kinds.MACHINE)))


def _group_of_machine(metadata: Mapping[str, Any]) -> str:
    owners = metadata.get("ownerReferences")
    return str(owners[0]["name"] if owners else metadata["labels"][SET_LABEL])


MACHINE_SETS: NodeGroupApi = NodeGroupApi(
    name=GroupKind.MACHINE_SET,
    pool_field="machineSets",
    taints_field="spec.template.spec.taints",
    group_kind=kinds.MACHINE_SET,
    machine_kind=kinds.MACHINE,
    other_kinds=(kinds.MACHINE_AUTOSCALER,),
    default_namespace=kinds.MACHINE_API,
    delete_mark=DELETE_MARK,
    autoscaler_annotations=AUTOSCALER_ANNOTATIONS,
    to_list=_to_list,
    assemble=_assemble,
    group_of_machine=_group_of_machine,
)
