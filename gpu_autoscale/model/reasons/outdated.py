"""Nodes that were made before their node group's template changed."""

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.reasons import Problem, Reason


class ReplacesOutdatedNode(Reason, frozen=True):
    node: str
    says = "node {node} is outdated, and is removed once its replacement is usable"


class OutdatedNodeRemoved(Reason, frozen=True):
    node: str
    waiting: str
    says = "{node} is idle and outdated, and {waiting} needs a node from the new template in its place"


class WaitsForReplacement(Reason, frozen=True):
    node: str
    node_group: GroupRef
    says = "it needs a node from the new template of {node_group}, so the idle, outdated node {node} is being replaced"


class OutdatedNodeInTheWay(Problem, frozen=True):
    node: str
    node_group: GroupRef
    because: Reason
    says = (
        "it needs a node from the new template of {node_group}, and the idle, outdated node "
        "{node} is in the way; that is not replaced because {because}"
    )


class MayNotComeBack(Reason, frozen=True):
    machine: str
    bare_metal: bool

    def words(self, now: float) -> str:
        kind = "bare metal" if self.bare_metal else "on prepaid capacity"
        return f"machine {self.machine} is {kind}, and another may not be available"


class TemplateAltered(Reason, frozen=True):
    node_group: GroupRef
    says = (
        "a new Machine of {node_group} differs from its template, so outdated nodes cannot be "
        "told from current ones and none is replaced"
    )
