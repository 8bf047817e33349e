"""What happens to a pod on a spot node."""

from gpu_autoscale.model.reasons import Own, Problem, Public


class SpotNodeLost(Problem, frozen=True):
    node: Public[str]
    replaces: Own[str] = ""  # the pod that ran there, if this one is its replacement
    label: Public[str] = ""  # that marks such a node as spot, if any does

    def words(self, now: float) -> str:
        lost = f"spot node {self.node} was taken away, most likely by the cloud provider and not by the scaler"
        if self.replaces:
            return f"it waits because {lost}; pod {self.replaces} ran there"
        return f"{lost}; to stay off spot nodes, require that {self.label} does not exist" if self.label else lost
