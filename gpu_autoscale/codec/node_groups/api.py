"""The interface behind which each way of getting a machine keeps what is its own.

To add a way, write a folder that defines a NodeGroupApi, and list that in `codec/node_group_apis.py`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.node_groups.annotations import OUR_MARK
from gpu_autoscale.model.actions import MarkMachine
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import GroupKind, Machine, NodeGroupSpec

Objects = Callable[[Kind], Sequence[Any]]  # the decoded objects of a kind, without the unreadable ones


class Listed(NamedTuple):
    """One list to make."""

    kind: Kind  # under which its objects are filed
    namespace: str
    name: str = ""  # of its one object, where our Role names the objects that we may read

    @property
    def narrowed(self) -> Kind:
        """The kind as it is asked for."""
        selector = f"metadata.name={self.name}" if self.name else ""
        return replace(self.kind, namespace=self.namespace, field_selector=selector)


class Assembled(NamedTuple):
    groups: list[NodeGroupSpec]
    machines: list[Machine]


class NodeGroupApi(Frozen, frozen=True, kw_only=True):
    name: GroupKind
    pool_field: str  # where a GPUPool names them
    group_kind: Kind  # decodes to a NodeGroupSpec, which `assemble` may yet complete
    machine_kind: Kind  # decodes to the model's Machine, likewise
    other_kinds: tuple[Kind, ...] = ()
    default_namespace: str = ""  # for a name that has none
    taints_field: str  # where someone sets the taints of a group's nodes
    in_management_cluster: bool = False
    delete_mark: str = ""  # the annotation that picks a Machine for deletion; empty if it cannot be told which
    autoscaler_annotations: tuple[str, ...] = ()  # those by which the cluster autoscaler knows a group as its own
    # What to list for the groups of these names. It grows as objects arrive, since they name further ones.
    to_list: Callable[[Collection[str], Objects], Iterable[Listed]]
    assemble: Callable[[Objects], Assembled]
    group_of_machine: Callable[[Mapping[str, Any]], str]  # from the metadata of a Machine that cannot be decoded

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (self.group_kind, self.machine_kind, *self.other_kinds)

    def locate(self, name: str) -> tuple[str, str]:
        """The namespace and name of the object behind a group's or a Machine's name in the model."""
        namespace, _, bare = name.rpartition("/")
        return namespace or self.default_namespace, bare

    def mark_patch(self, action: MarkMachine) -> dict[str, Any]:
        return {"metadata": {"annotations": {self.delete_mark: OUR_MARK if action.marked else None}}}

    def scale_command(self, group: str, replicas: int) -> str:
        return f"oc scale {self._arguments(self.group_kind, group)} --replicas={replicas}"

    def describe_command(self, machine: str) -> str:
        return f"oc describe {self._arguments(self.machine_kind, machine)}"

    def events_command(self, name: str) -> str:
        """For the namespace of a group or a Machine."""
        return f"oc get events -n {self.locate(name)[0]}"

    def remove_annotations_command(self, group: str, keys: Iterable[str]) -> str:
        return f"oc annotate {self._arguments(self.group_kind, group)} {' '.join(f'{key}-' for key in keys)}"

    def _arguments(self, kind: Kind, name: str) -> str:
        namespace, bare = self.locate(name)
        return f"{kind.resource}/{bare} -n {namespace}"
