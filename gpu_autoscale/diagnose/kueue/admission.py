"""Whether Kueue would admit some pods, now or ever, and with which flavors."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.codec.batch.kueue_config import CONFIG_NAME
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, by_admin, either, wait
from gpu_autoscale.diagnose.kueue import topology
from gpu_autoscale.diagnose.kueue.quota import FlavorResource, QuotaTree, chargeable
from gpu_autoscale.diagnose.wording import listed, sentence, taint_words, toleration_for
from gpu_autoscale.model.pods import Needs
from gpu_autoscale.model.quantities import PODS
from gpu_autoscale.model.queues import ClusterQueue, Flavor, KueueConfig, QueuedWork, Queues
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.model.workloads import Part
from gpu_autoscale.planner.fit.matching import tolerates

Charged = Counter[tuple[str, str, str]]  # quota, by ClusterQueue, flavor and resource
_NAME_LABEL = "kubernetes.io/metadata.name"


class Assignment(NamedTuple):
    parts: list[Part]  # with their flavors' labels and tolerations
    flavors: list[Flavor]
    usage: Charged


class KueueRules:
    """Methods that give an Answer say by it what stands in the way."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._queues = analysis, analysis.evidence.queues
        self._config = self._queues.config or KueueConfig()
        self.tree = QuotaTree(self._queues)
        self._obstacles: dict[object, Answer | None] = {}  # a queue can hold thousands of Workloads that are alike

    def cluster_queue(self, namespace: str, name: str) -> ClusterQueue | Answer | None:
        """The ClusterQueue that a LocalQueue leads to. None where that was not seen."""
        queues = self._queues
        local = queues.local_queues.get(f"{namespace}/{name}")
        if local is None:
            listed_all = self._analysis.saw_in_project(evidence.LOCAL_QUEUE)
            dumped = (
                self._analysis.coverage.origin and queues.cluster_queues
            )  # a dump names no kind that it has none of
            known = queues.local_queues or (listed_all and queues.in_use) or dumped
            return no_such_queue(name, namespace, queues) if known else None
        if local.stopped:
            edit = f"oc edit localqueue {name} -n {namespace}"
            return Answer("QueueStopped", f"LocalQueue {name} is stopped.", act("Remove its stopPolicy.", edit))
        queue = queues.cluster_queues.get(local.cluster_queue)
        if queue is None and queues.cluster_queues:
            message = f"LocalQueue {name} points to ClusterQueue {local.cluster_queue}, which does not exist."
            return Answer("QueueMissing", message, either("Use another LocalQueue", "create that ClusterQueue."))
        return queue and (self.inactive(queue) or queue)

    def inactive(self, queue: ClusterQueue) -> Answer | None:
        why, flavors = queue.inactive, self._queues.flavors
        missing = [quota.flavor for quota in queue.quotas if quota.flavor not in flavors]
        if not why and flavors and missing:
            why = f"ResourceFlavor {listed(missing)} does not exist"
        if not why and self.tree.in_cycle(queue):
            why = "its cohorts are each other's parents"
        if not why:
            return None
        advice = by_admin("Put the queue right.", f"oc describe clusterqueue {queue.name}")
        return Answer("QueueInactive", sentence(f"ClusterQueue {queue.name} admits nothing: {why}"), advice)

    def shuts_out(self, queue: ClusterQueue, namespace: str) -> Answer | None:
        selector, labels = queue.namespace_selector, self._analysis.snapshot.namespaces.get(namespace)
        if labels is None and any(each.key != _NAME_LABEL for each in selector or ()):
            return None  # the namespace's labels were not seen
        if selects(selector, {**(labels or {}), _NAME_LABEL: namespace}):
            return None
        why = (
            "it has no namespaceSelector, and so takes none"
            if selector is None
            else "its namespaceSelector rules it out"
        )
        advice = act("Use another queue, or have the selector widened: {} takes every namespace.")
        message = f"ClusterQueue {queue.name} does not admit work from namespace {namespace}: {why}."
        return Answer("NamespaceNotSelected", message, advice)

    def never_admits(self, work: QueuedWork) -> Answer | None:
        """Why no amount of waiting would give a Workload quota."""
        shape = tuple(
            (each.pod.needs, each.count, each.wants_topology, each.pod.required_topology) for each in work.pod_sets
        )
        key = (work.namespace, work.queue, shape)
        if key not in self._obstacles:
            found: ClusterQueue | Assignment | Answer | None = self.cluster_queue(work.namespace, work.queue)
            if isinstance(found, ClusterQueue):
                found = self.shuts_out(found, work.namespace) or self.assign_ever(work.pod_sets, found)
            self._obstacles[key] = found if isinstance(found, Answer) and found.reason != "Unknown" else None
        return self._obstacles[key]

    def assign_ever(self, parts: Sequence[Part], queue: ClusterQueue) -> Assignment | Answer:
        """With all quota unused, and every node empty."""
        return self._assign(parts, queue, None)

    def assign_now(self, parts: Sequence[Part], queue: ClusterQueue, charged: Charged) -> Assignment | Answer:
        return self._assign(parts, queue, charged)

    def assign_most(self, parts: Sequence[Part], queue: ClusterQueue, charged: Charged) -> Assignment | Answer:
        """As `assign_now`, with as many pods as there is quota for, where the workload accepts fewer."""
        whole = self.assign_now(parts, queue, charged)
        if isinstance(whole, Assignment) or not (least := parts[0].min_count):
            return whole

        def with_count(count: int) -> Assignment | Answer:
            return self.assign_now([replace(parts[0], count=count)], queue, charged)

        counts = range(least, parts[0].count)
        fitting = bisect(counts, False, key=lambda count: isinstance(with_count(count), Answer))
        return with_count(counts[fitting - 1] if fitting else least)

    def _assign(self, parts: Sequence[Part], queue: ClusterQueue, charged: Charged | None) -> Assignment | Answer:
        """Kueue gives each pod set, for each resource group, the first flavor that suits it and has the quota."""
        groups = {quota.resource: quota.group for quota in queue.quotas}
        so_far = Assignment([], [], Counter())
        for part in parts:
            wanted: dict[int, dict[str, int]] = defaultdict(dict)
            for resource, amount in self._charges(part, PODS in groups).items():
                if resource in groups:
                    wanted[groups[resource]][resource] = amount
                elif not self._config.ignores_undeclared:
                    return self._not_covered(queue, resource, amount)
            pod = part.pod
            for amounts in wanted.values():
                flavor = self._first_flavor(part, queue, amounts, so_far, charged)
                if isinstance(flavor, Answer):
                    return flavor
                so_far.usage.update({(queue.name, flavor.name, name): amount for name, amount in amounts.items()})
                so_far.flavors.append(flavor)
                pod = topology.with_flavor(pod, flavor)
            so_far.parts.append(replace(part, pod=pod))
        return so_far

    def _charges(self, part: Part, counts_pods: bool) -> dict[str, int]:
        """Accelerators first, so that a message about a shortage names them."""
        one = chargeable(part.pod.needs.requests, self._config) | ({PODS: 1} if counts_pods else {})
        return {name: one[name] * part.count for name in sorted(one, key=lambda name: "/" not in name)}

    def _first_flavor(
        self, part: Part, queue: ClusterQueue, amounts: dict[str, int], so_far: Assignment, charged: Charged | None
    ) -> Flavor | Answer:
        """`amounts` are all of one resource group."""
        unsuited, short = [], []
        for name in dict.fromkeys(quota.flavor for quota in queue.quotas if quota.resource in amounts):
            flavor = self._queues.flavors.get(name)
            if flavor and (answer := self._unsuited(part, flavor, queue)):
                unsuited.append(answer)
                continue
            flavor = flavor or Flavor(name=name)
            needed = {(name, resource): n + so_far.usage[queue.name, name, resource] for resource, n in amounts.items()}
            pod_sets = [*so_far.parts, replace(part, pod=topology.with_flavor(part.pod, flavor))]
            answer = self._short(queue, needed, charged) or self._no_nodes(pod_sets, flavor, queue, charged is None)
            if answer is None:
                return flavor
            short.append(answer)
        # A flavor that suits the pods says more than one that was never meant for them.
        first, *others = [*sorted(short, key=lambda each: each.reason == "ExceedsQuota"), *unsuited]
        return replace(
            first, evidence=tuple(dict.fromkeys(each.message for each in others if each.message != first.message))
        )

    def _unsuited(self, part: Part, flavor: Flavor, queue: ClusterQueue) -> Answer | None:
        needs, flavors = part.pod.needs, self._queues.flavors
        all_topology = all(flavors[q.flavor].topology for q in queue.quotas if q.flavor in flavors)
        taint = next(
            (each for each in flavor.taints if not tolerates(needs.tolerations + flavor.tolerations, each)), None
        )
        if taint:
            why, fix = f"has the taint {taint_words(taint)}", f"Add this to the tolerations: {toleration_for(taint)}"
        elif not _selects_flavor(needs, flavor):
            why, fix = (
                "has labels that its nodeSelector or affinity rules out",
                "Select the labels of one of its flavors.",
            )
        elif part.wants_topology and not flavor.topology:
            why, fix = (
                "has no topology, and it asks for one",
                "Remove its podset topology annotation, or use another queue.",
            )
        elif (level := part.pod.required_topology) and level not in self._queues.topologies.get(
            flavor.topology, [level]
        ):
            why, fix = f"has no topology level {level}", "Require one of the levels of its Topology."
        elif flavor.topology and not part.wants_topology and not all_topology:
            why = "takes only pods that ask for a topology"
            fix = 'Annotate its pod template kueue.x-k8s.io/podset-unconstrained-topology: "true".'
        else:
            return None
        return Answer(
            "NoFlavorFits", f"No flavor of ClusterQueue {queue.name} suits it: {flavor.name} {why}.", act(fix)
        )

    def _short(self, queue: ClusterQueue, needed: dict[FlavorResource, int], charged: Charged | None) -> Answer | None:
        for key, amount in needed.items():
            has = self.tree.ceiling(queue, key) if charged is None else self.tree.room(queue, key, charged)
            if amount <= has:
                continue
            wants, left = (amount_words(key[1], each) for each in (amount, has))
            where = f" in flavor {key[0]}" if len({quota.flavor for quota in queue.quotas}) > 1 else ""
            if charged is not None:
                message = f"It waits for quota: it needs {wants}, and ClusterQueue {queue.name} has {left} left{where}."
                return Answer("WaitsForQuota", message, wait(""))
            if queue.cohort and self._forbidden(evidence.COHORT.resource):
                return _cannot_tell(f"It needs {wants}, which ClusterQueue {queue.name} has only if a Cohort has it")
            most = f"can never hold more than {left}" if has else "has no quota for that"
            message = f"It needs {wants}, and ClusterQueue {queue.name} {most}{where}."
            return Answer("ExceedsQuota", message, act("Ask for less, or have the quota raised."))
        return None

    def _no_nodes(self, parts: Sequence[Part], flavor: Flavor, queue: ClusterQueue, emptied: bool) -> Answer | None:
        analysis = self._analysis
        if not topology.needs_existing_nodes(flavor, queue, self._queues):
            return None
        if analysis.missing_rights or analysis.coverage.manifests:
            return None
        if topology.nodes_can_hold(parts, analysis, emptied=emptied):
            return None
        return topology.no_room(flavor, queue, emptied=emptied)

    def _not_covered(self, queue: ClusterQueue, resource: str, amount: int) -> Answer:
        problem = f"It needs {amount_words(resource, amount)}, and ClusterQueue {queue.name} has no quota for that"
        if self._queues.config is None and self._forbidden(f"configmaps named {CONFIG_NAME}"):
            return _cannot_tell(f"{problem}, which matters unless Kueue's configuration excludes it")
        fix = f"Add {resource} to the queue's coveredResources, or to excludeResourcePrefixes in Kueue's configuration."
        return Answer("ExceedsQuota", f"{problem}.", act(fix))

    def _forbidden(self, right: str) -> bool:
        return right in self._analysis.coverage.forbidden


def rules_of(analysis: Analysis) -> KueueRules:
    return analysis.once(KueueRules, lambda: KueueRules(analysis))


def no_such_queue(name: str, namespace: str, queues: Queues) -> Answer:
    others = [key.partition("/")[2] for key in queues.local_queues if key.startswith(f"{namespace}/")]
    cure = f"Label it with one that exists: {listed(others, 'or')}." if others else "Ask an administrator to create it."
    return Answer("QueueMissing", f"Its LocalQueue, {name}, does not exist in {namespace}.", act(cure))


def _cannot_tell(clause: str) -> Answer:
    return Answer("Unknown", f"{clause}. This account may not read that.", act("Ask the queue's owner."))


def _selects_flavor(needs: Needs, flavor: Flavor) -> bool:
    """Kueue compares only the label keys that the flavor has."""
    labels = flavor.node_labels
    if any(labels.get(key, value) != value for key, value in needs.node_selector.items()):
        return False
    terms = [tuple(each for each in term.labels if each.key in labels) for term in needs.node_affinity]
    return not terms or any(selects(term, labels) for term in terms)
