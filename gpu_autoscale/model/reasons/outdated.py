"""Nodes that were made before their node group's template changed."""

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.reasons import Problem, Public, Reason


class ReplacesOutdatedNode(Reason, frozen=True):
    node: Public[str]
    says = "node {node} is outdated, and is removed once its replacement is usable"


class OutdatedNodeRemoved(Reason, frozen=True):
    node: str
    waiting: str
    says = "{node} is idle and outdated, and {waiting} needs a node from the new template in its place"


class WaitsForReplacement(Reason, frozen=True):
    node: Public[str]
    node_group: Public[GroupRef]
    says = "it needs a node from the new template of {node_group}, so the idle, outdated node {node} is being replaced"


class OutdatedNodeInTheWay(Problem, frozen=True):
    node: Public[str]
    node_group: Public[GroupRef]
    because: Public[Reason]
    says = (
        "it needs a node from the new template of {node_group}, and the idle, outdated node "
        "{node} is in the way; that is not replaced because {because}"
    )


class MayNotComeBack(Reason, frozen=True):
    machine: Public[str]
    bare_metal: Public[bool]

    def words(self, now: float) -> str:
        kind = "bare metal" if self.bare_metal else "on prepaid capacity"
        return f"machine {self.machine} is {kind}, and another may not be available"


class TemplateAltered(Reason, frozen=True):
    node_group: Public[GroupRef]
    says = (
        "a new Machine of {node_group} differs from its template, so outdated nodes cannot be "
        "told from current ones and none is replaced"
    )
