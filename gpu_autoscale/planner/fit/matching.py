"""The scheduler's rules that need only a node's labels and taints."""

from collections.abc import Iterable, Sequence

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import HostPort, Needs, NodeTerm, Pod, Toleration
from gpu_autoscale.model.selectors import Requirement, selects

UnmetRequirement = tuple[Requirement | None, str | None]  # with the value that the node has instead


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    """Whether a pod can be scheduled in spite of the taint. PreferNoSchedule never prevents that."""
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


def ignores_steering(pod: Pod) -> bool:
    """It tolerates every PreferNoSchedule taint."""
    return any(not each.key and each.effect in ("", "PreferNoSchedule") for each in pod.needs.tolerations)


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


def unmet_by_node(needs: Needs, labels: Labels, name: str) -> UnmetRequirement:
    """The first requirement that fails, for a node that `node_matches` refused."""
    for key, value in needs.node_selector.items():
        if labels.get(key) != value:
            return Requirement(key, "In", (value,)), labels.get(key)
    return unmet_in_terms(needs.node_affinity, labels, name)


def unmet_in_terms(terms: Sequence[NodeTerm], labels: Labels, name: str) -> UnmetRequirement:
    for term in terms:
        for requirements, values in ((term.labels, labels), (term.fields, {"metadata.name": name})):
            for requirement in requirements:
                if not requirement.matches(values):
                    return requirement, values.get(requirement.key)
    return None, None


def ports_clash(one: HostPort, other: HostPort) -> bool:
    """A port without an address is bound on every address."""
    overlap = one.address == other.address or not one.address or not other.address
    return one.port == other.port and one.protocol == other.protocol and overlap
