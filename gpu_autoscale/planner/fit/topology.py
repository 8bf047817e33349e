"""Sets up the counts that a pod's affinity, anti-affinity and topology spread depend on."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.pods import Needs, Pod, PodTerm, Spread
from gpu_autoscale.model.selectors import Requirement, selects
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit.anti_affinity import (
    MAX_TERMS,
    AntiAffinityRule,
    anti_affinity_rules,
    rules_and_families,
    scope_of,
)
from gpu_autoscale.planner.fit.budget import FREE_STEPS, WorkloadBudget, selector_steps, steps_by_part
from gpu_autoscale.planner.fit.domain_counts import (
    EVERY_POD,
    AnyNode,
    DomainCounts,
    EligibleDomains,
    IndexKey,
    PodCounter,
    index_keys_of_selector,
)
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.fit.topology_constraints import Conflicts, SpreadCount, TopologyConstraints

# A count is kept up to date for the rest of the plan. One that no label narrows is consulted for every pod placed.
COUNT_STEPS, BROAD_COUNT_STEPS = 100, 5_000
# One namespace's anti-affinity is checked for other teams' pods too. Past this many different rules about the same
# label, and for a rule with a huge selector, that is left to the scheduler, whose refusals the planner notices.
MAX_RULES_PER_LABEL = 32
_PART = "pod affinity and spread rules"


class Topology:
    """Builds each pod's TopologyConstraints. Pods with the same rule share one counter."""

    def __init__(self, snapshot: Snapshot, counts: DomainCounts) -> None:
        self._namespace_labels = snapshot.namespaces
        self._nodes = len(snapshot.nodes)
        self._counts = counts
        self._counters: dict[Hashable, PodCounter] = {}
        self._eligible_domains: dict[Hashable, EligibleDomains] = {}
        # Each family of anti-affinity rules, by its namespace and by a label of the pods that it selects.
        self._families: defaultdict[tuple[str, IndexKey], list[AntiAffinityRule]] = defaultdict(list)
        self._indexed: set[AntiAffinityRule] = set()
        self._rules_per_label: Counter[tuple[str, IndexKey]] = Counter()  # by the namespace that wrote them
        self._pods_with_rule: defaultdict[AntiAffinityRule, list[list[Pod]]] = defaultdict(list)  # lists of replicas
        self._index_anti_affinity(chain(snapshot.pods, snapshot.pod_templates, snapshot.daemon_sets))

    def constraints_of(self, pod: Pod, budget: WorkloadBudget) -> TopologyConstraints | None:
        """None for the usual pod, which has no such rule and is selected by no other pod's. Raises OverBudget."""
        needs, namespace = pod.needs, pod.namespace
        terms = len(needs.affinity) + len(needs.anti_affinity) + len(needs.spread)
        if terms > MAX_TERMS:
            budget.refuse(_PART)
        if needs.anti_affinity and not pod.uid:  # a pod template, which may not be in the snapshot
            self._index_anti_affinity([pod])
        others_anti_affinity = tuple(self._others_anti_affinity(pod)) if self._families else ()
        if not (terms or others_anti_affinity):
            return None
        affinity = (self._count_selected(t.topology_key, needs.affinity, namespace, budget) for t in needs.affinity)
        spread = (
            SpreadCount(rule, self._count_spread(rule, needs, namespace, budget), selects(rule.selector, pod.labels))
            for rule in needs.spread
        )
        return TopologyConstraints(
            affinity=tuple(affinity),
            matches_own_affinity=all(self._term_selects(term, namespace, pod) for term in needs.affinity),
            anti_affinity=tuple(self._conflicts(rule, budget) for rule in anti_affinity_rules(needs, namespace)),
            others_anti_affinity=others_anti_affinity,
            spread=tuple(spread),
        )

    def _index_anti_affinity(self, pods: Iterable[Pod]) -> None:
        replicas_by_spec: defaultdict[tuple[Needs, str], list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.needs.anti_affinity and not pod.finished:
                replicas_by_spec[pod.needs, pod.namespace].append(pod)
        for (needs, namespace), replicas in replicas_by_spec.items():
            for rule in rules_and_families(needs, namespace):
                self._pods_with_rule[rule].append(replicas)
            for rule in anti_affinity_rules(needs, namespace):
                self._index_family(rule.family, namespace)

    def _index_family(self, family: AntiAffinityRule, written_in: str) -> None:
        if family in self._indexed or _term_steps(family.term) > FREE_STEPS:
            return
        keys = index_keys_of_selector(family.term.selector)
        if any(self._rules_per_label[written_in, key] >= MAX_RULES_PER_LABEL for key in keys):
            return
        self._indexed.add(family)
        for key in keys:
            self._rules_per_label[written_in, key] += 1
            self._families[family.namespace, key].append(family)

    def _others_anti_affinity(self, pod: Pod) -> Iterator[Conflicts]:
        for namespace in dict.fromkeys(("", pod.namespace)):
            for key in (EVERY_POD, *pod.labels.items()):
                for family in self._families.get((namespace, key), ()):
                    if not self._term_selects(family.term, family.namespace, pod):
                        continue
                    value = pod.labels.get(family.except_key)
                    excepted = None if value is None else self._count_pods_with(family._replace(except_value=value))
                    yield Conflicts(self._count_pods_with(family), excepted)

    def _conflicts(self, rule: AntiAffinityRule, budget: WorkloadBudget) -> Conflicts:
        term = rule.term
        counter = self._count_selected(term.topology_key, (term,), rule.namespace, budget)
        if rule.except_value is None:
            return Conflicts(counter)
        with_value = Requirement(rule.except_key, "In", (rule.except_value,))
        excepted = replace(term, selector=(with_value, *(term.selector or ())))
        return Conflicts(counter, self._count_selected(term.topology_key, (excepted,), rule.namespace, budget))

    def _term_selects(self, term: PodTerm, own_namespace: str, pod: Pod) -> bool:
        """Whether a term, written on a pod in `own_namespace`, selects `pod`."""
        if term.namespace_selector is None:
            in_scope = pod.namespace in (term.namespaces or (own_namespace,))
        else:
            labels = self._namespace_labels.get(pod.namespace) or {"kubernetes.io/metadata.name": pod.namespace}
            in_scope = pod.namespace in term.namespaces or selects(term.namespace_selector, labels)
        return in_scope and selects(term.selector, pod.labels)

    def _count_pods_with(self, rule: AntiAffinityRule) -> PodCounter:
        def has_rule(pod: Pod) -> bool:
            return bool(pod.needs.anti_affinity) and rule in rules_and_families(pod.needs, pod.namespace)

        counter = self._counters.get(rule)
        if counter is None:
            counter = self._counters[rule] = PodCounter(rule.term.topology_key, has_rule)
            self._counts.track(counter, [rule], chain.from_iterable(self._pods_with_rule[rule]))
        return counter

    def _count_selected(
        self, topology_key: str, terms: Sequence[PodTerm], own_namespace: str, budget: WorkloadBudget
    ) -> PodCounter:
        """Counts the pods that match all of the terms, because the scheduler requires one pod to satisfy them all."""

        def matches_all(pod: Pod) -> bool:
            return all(self._term_selects(term, own_namespace, pod) for term in terms)

        counter = self._counters.get((topology_key, terms, own_namespace))
        if counter is None:
            first = terms[0]
            index_keys = index_keys_of_selector(first.selector)
            candidates = self._counts.bound_candidates(scope_of(first, own_namespace) or None, first.selector)
            _spend_on_count(index_keys, len(candidates), sum(map(_term_steps, terms)), budget)
            counter = self._counters[topology_key, terms, own_namespace] = PodCounter(topology_key, matches_all)
            self._counts.track(counter, index_keys, filter(matches_all, candidates))
        return counter

    def _count_spread(self, rule: Spread, needs: Needs, namespace: str, budget: WorkloadBudget) -> PodCounter:
        selector = rule.selector or None  # for spreading, the scheduler lets an empty selector match no pod

        def matches(pod: Pod) -> bool:
            return pod.namespace == namespace and not pod.deleting and selects(selector, pod.labels)

        domains = self._domains_of(rule, needs, budget)
        counter = self._counters.get((rule, domains, namespace))
        if counter is None:
            index_keys = index_keys_of_selector(selector)
            candidates = self._counts.bound_candidates(namespace, selector)
            _spend_on_count(index_keys, len(candidates), selector_steps(selector), budget)
            counter = self._counters[rule, domains, namespace] = PodCounter(rule.topology_key, matches, domains)
            self._counts.track(counter, index_keys, filter(matches, candidates))
        return counter

    def _domains_of(self, rule: Spread, needs: Needs, budget: WorkloadBudget) -> EligibleDomains:
        """Shared by all pods that spread over the same nodes, because finding them takes a scan of the cluster."""
        topology_keys = frozenset(spread.topology_key for spread in needs.spread)
        node_rules = Needs(
            node_selector=needs.node_selector if rule.honours_affinity else EMPTY,
            node_affinity=needs.node_affinity if rule.honours_affinity else (),
            tolerations=needs.tolerations if rule.honours_taints else (),
        )

        def includes(node: AnyNode) -> bool:
            if not node.labels.keys() >= topology_keys or not node_matches(node_rules, node.labels, node.name):
                return False
            if not rule.honours_taints:
                return True
            return all(taint.liftable or tolerates(node_rules.tolerations, taint) for taint in node.taints)

        identity = rule.topology_key, topology_keys, node_rules, rule.honours_taints
        if identity not in self._eligible_domains:
            steps_per_node = 1 + sum(steps_by_part(node_rules).values())
            _spend_on_count([EVERY_POD], self._nodes, steps_per_node, budget)
            self._eligible_domains[identity] = self._counts.track_domains(EligibleDomains(rule.topology_key, includes))
        return self._eligible_domains[identity]


def _term_steps(term: PodTerm) -> int:
    namespaces = (Requirement("", "In", term.namespaces),) if term.namespaces else ()
    return selector_steps(term.selector) + selector_steps(term.namespace_selector) + selector_steps(namespaces)


def _spend_on_count(index_keys: Sequence[IndexKey], scanned: int, steps_each: int, budget: WorkloadBudget) -> None:
    upkeep = BROAD_COUNT_STEPS if EVERY_POD in index_keys else COUNT_STEPS * len(index_keys)
    weight = 1 + steps_each // 10  # a selector of ordinary size counts as one step
    budget.spend((upkeep + scanned) * weight, _PART)
