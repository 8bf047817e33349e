"""The scheduler's rules that need only a node's labels and taints."""

from collections.abc import Iterable, Sequence

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Needs, NodeTerm, Toleration
from gpu_autoscale.model.selectors import selects


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    """Whether a pod can be scheduled in spite of the taint. PreferNoSchedule keeps nothing off."""
    if taint.effect == "PreferNoSchedule":
        return True
    for toleration in tolerations:
        if (
            toleration.key in ("", taint.key)
            and toleration.effect in ("", taint.effect)
            and (toleration.operator == "Exists" or toleration.value == taint.value)
        ):
            return True
    return False


def node_matches(needs: Needs, labels: Labels, name: str = "") -> bool:
    """Whether the node selector and the required node affinity both accept the node."""
    if not needs.node_selector.items() <= labels.items():
        return False
    return not needs.node_affinity or any_term_matches(needs.node_affinity, labels, name)


def any_term_matches(terms: Sequence[NodeTerm], labels: Labels, name: str = "") -> bool:
    """A term with no requirements matches no node."""
    return any(
        (term.labels or term.fields) and selects(term.labels, labels) and selects(term.fields, {"metadata.name": name})
        for term in terms
    )
