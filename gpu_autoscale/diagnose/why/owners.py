"""Which workloads an object belongs to, through any number of controllers."""

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.owners import owners_by_labels, owners_by_name
from gpu_autoscale.model.pods import Owner, Pod


class Ownership:
    """Follows ownerReferences where the objects were read, and labels and names where they were not."""

    def __init__(self, analysis: Analysis) -> None:
        self.workloads = {(w.namespace, Owner(w.kind, w.name)): w for w in analysis.evidence.workloads}

    def of_pod(self, pod: Pod) -> set[Owner]:
        direct = [*owners_by_labels(pod.labels), *([pod.owner] if pod.owner else [])]
        if pod.gang and pod.gang.kind in ("JobSet", "PyTorchJob") and not pod.owner:
            direct.append(Owner(pod.gang.kind, pod.gang.name))
        return self.above(pod.namespace, *direct)

    def above(self, namespace: str, *objects: Owner) -> set[Owner]:
        """Those objects, and all that own them."""
        found, queue = set(), list(objects)
        while queue:
            each = queue.pop()
            if each in found:
                continue
            found.add(each)
            if workload := self.workloads.get((namespace, each)):
                queue += [*workload.owners, *owners_by_labels(workload.labels)]
            else:
                queue += owners_by_name(each)
        return found
