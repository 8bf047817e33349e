"""Nodes that were made before their node group's template changed."""

from typing import ClassVar

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.reasons import Reason


class ReplacesOutdatedNode(Reason, frozen=True):
    node: str

    def words(self, now: float) -> str:
        return f"node {self.node} is outdated, and is removed once its replacement is usable"


class OutdatedNodeRemoved(Reason, frozen=True):
    node: str
    waiting: str

    def words(self, now: float) -> str:
        return f"{self.node} is idle and outdated, and {self.waiting} needs a node from the new template in its place"


class WaitsForReplacement(Reason, frozen=True):
    node: str
    node_group: GroupRef

    def words(self, now: float) -> str:
        return (
            f"it needs a node from the new template of {self.node_group}, so the idle, outdated node "
            f"{self.node} is being replaced"
        )


class OutdatedNodeInTheWay(Reason, frozen=True):
    warning: ClassVar[bool] = True
    node: str
    node_group: GroupRef
    because: Reason

    def words(self, now: float) -> str:
        return (
            f"it needs a node from the new template of {self.node_group}, and the idle, outdated node "
            f"{self.node} is in the way; that is not replaced because {self.because.words(now)}"
        )


class MayNotComeBack(Reason, frozen=True):
    machine: str
    bare_metal: bool

    def words(self, now: float) -> str:
        kind = "bare metal" if self.bare_metal else "on prepaid capacity"
        return f"machine {self.machine} is {kind}, and another may not be available"


class TemplateAltered(Reason, frozen=True):
    node_group: GroupRef

    def words(self, now: float) -> str:
        return (
            f"a new Machine of {self.node_group} differs from its template, so outdated nodes cannot be "
            "told from current ones and none is replaced"
        )
