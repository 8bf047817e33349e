"""Why the node that a node group would make is not known, or would offer no accelerator."""

from gpu_autoscale.model.machines import GroupRef
from gpu_autoscale.model.reasons import Problem, Public


class UnknownShape(Problem, frozen=True):
    node_group: Public[GroupRef]
    fields: Public[tuple[str, ...]]  # of the GPUPool
    instance_type: Public[str] = ""

    def words(self, now: float) -> str:
        kind = f" ({self.instance_type})" if self.instance_type else ""
        return (
            f"the size of a node of {self.node_group}{kind} is not known; set {' and '.join(self.fields)} "
            "in the GPUPool, or run one node to learn from"
        )


class UnknownMigLayout(Problem, frozen=True):
    node_group: GroupRef
    layout: str
    problem: str
    gist = "a node group asks for a MIG layout that cannot be used"
    says = (
        "{node_group} asks for MIG layout {layout}, but {problem}; correct its label "
        "nvidia.com/mig.config or the layout, or list the slices in the GPUPool's spec.node.allocatable"
    )


class UnknownSharing(Problem, frozen=True):
    node_group: GroupRef
    config: str
    problem: str
    gist = "a node group asks for a way of sharing GPUs that cannot be used"
    says = (
        "{node_group} uses device plugin config {config}, but {problem}; correct its label "
        "nvidia.com/device-plugin.config or the ConfigMap, or list the GPUs in the GPUPool's spec.node.allocatable"
    )
