"""A pod's spec as the API server writes it, and the hard constraints in it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from gpu_autoscale.codec.meta import Expression, LabelSelector, Quantities, Wire, requirements, selector_of
from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.pods import HostPort, NodeTerm, PodTerm, Spread, Toleration
from gpu_autoscale.model.selectors import Requirement, Selector


class Requirements(Wire):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class EnvSource(Wire):
    """A reference to a ConfigMap, a Secret or a field. It only matters that there is one."""


class EnvVar(Wire):
    name: str = ""
    value: Any = ""  # text in a cluster, but a manifest may hold a bare number
    value_from: EnvSource | None = None


class SecurityContext(Wire):
    privileged: bool = False


class WireContainer(Wire):
    name: str = ""
    security_context: SecurityContext | None = None
    env: list[EnvVar] = []
    resources: Requirements | None = None
    ports: list[Port] = []
    restart_policy: str = ""

    @property
    def sidecar(self) -> bool:
        """Of an init container: it keeps running beside the others."""
        return self.restart_policy == "Always"


class NodeSelectorTerm(Wire):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class NodeSelector(Wire):
    node_selector_terms: list[NodeSelectorTerm] = []


class PreferredTerm(Wire):
    weight: int = 0
    preference: NodeSelectorTerm = msgspec.field(default_factory=NodeSelectorTerm)


class NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[PreferredTerm] = []


class AffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class PodAffinity(Wire):
    required_during_scheduling_ignored_during_execution: list[AffinityTerm] = []
    preferred_during_scheduling_ignored_during_execution: list[Wire] = []


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class WireToleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class VolumeSource(Wire):
    """The few fields of any volume source that matter here."""

    claim_name: str = ""
    medium: str = ""


class ClaimSpec(Wire):
    storage_class_name: str = ""


class ClaimTemplate(Wire):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)


class Ephemeral(Wire):
    volume_claim_template: ClaimTemplate = msgspec.field(default_factory=ClaimTemplate)


class PodVolume(Wire):
    name: str = ""
    persistent_volume_claim: VolumeSource | None = None
    host_path: VolumeSource | None = None
    empty_dir: VolumeSource | None = None
    ephemeral: Ephemeral | None = None


class PodClaim(Wire):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Gate(Wire):
    name: str


class PodSpec(Wire):
    containers: list[WireContainer] = []
    init_containers: list[WireContainer] = []
    ephemeral_containers: list[WireContainer] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    tolerations: list[WireToleration] = []
    topology_spread_constraints: list[SpreadConstraint] = []
    host_network: bool = False
    volumes: list[PodVolume] = []
    resource_claims: list[PodClaim] = []
    priority: int = 0
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30
    runtime_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: list[Gate] = []


def node_terms(selector: NodeSelector | None) -> tuple[NodeTerm, ...]:
    """No selector gives no terms, which accepts every node. A selector without terms accepts none."""
    if selector is None:
        return ()
    terms = selector.node_selector_terms or [NodeSelectorTerm()]
    return tuple(NodeTerm(requirements(term.match_expressions), requirements(term.match_fields)) for term in terms)


def tolerations(wire: list[WireToleration]) -> tuple[Toleration, ...]:
    return tuple(Toleration(each.key, each.operator or "Equal", each.value, each.effect) for each in wire)


def preferred_nodes(affinity: NodeAffinity | None) -> tuple[tuple[int, Selector], ...]:
    """Only the first few: they break a tie, and a tenant can write thousands."""
    terms = affinity.preferred_during_scheduling_ignored_during_execution[:16] if affinity else ()
    return tuple((each.weight, requirements(each.preference.match_expressions[:16])) for each in terms)


def pod_terms(affinity: PodAffinity | None, labels: Labels) -> tuple[PodTerm, ...]:
    if affinity is None:
        return ()
    return tuple(
        PodTerm(
            term.topology_key,
            _with_label_keys(
                term.label_selector, labels, {"In": term.match_label_keys, "NotIn": term.mismatch_label_keys}
            ),
            tuple(term.namespaces),
            selector_of(term.namespace_selector),
        )
        for term in affinity.required_during_scheduling_ignored_during_execution
    )


def spreads(spec: PodSpec, labels: Labels) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            each.topology_key,
            each.max_skew,
            _with_label_keys(each.label_selector, labels, {"In": each.match_label_keys}),
            each.min_domains,
            honours_affinity=each.node_affinity_policy == "Honor",
            honours_taints=each.node_taints_policy == "Honor",
        )
        for each in spec.topology_spread_constraints
        if each.when_unsatisfiable == "DoNotSchedule"
    )


def prefers_spread(spec: PodSpec) -> bool:
    apart = spec.affinity.pod_anti_affinity
    if apart and apart.preferred_during_scheduling_ignored_during_execution:
        return True
    return any(each.when_unsatisfiable != "DoNotSchedule" for each in spec.topology_spread_constraints)


def _with_label_keys(wire: LabelSelector | None, labels: Labels, keys: Mapping[str, list[str]]) -> Selector | None:
    """The selector with the pod's own values for its label keys. The API server adds them to a pod, not a template."""
    selector = selector_of(wire)
    if selector is None:
        return None
    named = {requirement.key for requirement in selector}
    return selector + tuple(
        Requirement(key, operator, (labels[key],))
        for operator in keys
        for key in keys[operator]
        if key in labels and key not in named
    )


def host_ports(spec: PodSpec) -> Iterator[HostPort]:
    sidecars = [each for each in spec.init_containers if each.sidecar]
    for container in sidecars + spec.containers:
        for port in container.ports:
            number = port.host_port
            if spec.host_network and not number:
                number = port.container_port
            if number:
                yield HostPort(number, port.protocol or "TCP", "" if port.host_ip == "0.0.0.0" else port.host_ip)
