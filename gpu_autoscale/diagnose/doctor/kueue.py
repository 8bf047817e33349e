"""Kueue's quota against what the pools can supply."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from gpu_autoscale.codec.batch.kueue_config import CONFIG_NAME
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.doctor.workloads import ASSUMED_LOAD, bring_up
from gpu_autoscale.diagnose.kueue import topology
from gpu_autoscale.diagnose.kueue.admission import rules_of
from gpu_autoscale.diagnose.wording import PLUGIN, listed, taint_words, toleration_for
from gpu_autoscale.model.plan import NodeGroupReport
from gpu_autoscale.model.quantities import format_duration
from gpu_autoscale.model.queues import Flavor
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.fit.matching import tolerates


def _quotas(analysis: Analysis) -> list[tuple[Flavor, str, int]]:
    """Each flavor's quota of each accelerator, over all ClusterQueues and Cohorts."""
    known, totals = analysis.evidence.queues, Counter[tuple[str, str]]()
    held = [*(each.quotas for each in known.cluster_queues.values()), *(each.quotas for each in known.cohorts.values())]
    for quota in chain(*held):
        if analysis.is_accelerator(quota.resource) and quota.flavor in known.flavors:
            totals[quota.flavor, quota.resource] += quota.nominal
    return [(known.flavors[flavor], resource, total) for (flavor, resource), total in totals.items()]


def _per_node(flavor: Flavor, resource: str, node_group: NodeGroupReport) -> int:
    shape = node_group.shape
    return shape.accelerators.get(resource, 0) if shape and flavor.node_labels.items() <= shape.labels.items() else 0


def quota_beyond_pools(analysis: Analysis) -> Iterator[Finding]:
    reports = analysis.plan.pools
    sets_unknown = any(not pool.node_groups or not all(each.shape for each in pool.node_groups) for pool in reports)
    if sets_unknown or not (reports or analysis.gpu_nodes):
        return
    outside = [node for node in analysis.gpu_nodes if node.name not in analysis.by_name]
    for flavor, resource, quota in _quotas(analysis):
        supply = sum(p.max_nodes * max(_per_node(flavor, resource, each) for each in p.node_groups) for p in reports)
        supply += sum(n.allocatable.get(resource, 0) for n in outside if flavor.node_labels.items() <= n.labels.items())
        if quota > supply:
            yield Finding(
                "QuotaExceedsPools",
                Severity.WARNING,
                f"ResourceFlavor/{flavor.name}",
                f"ClusterQueues promise {amount_words(resource, quota)} of it, and the pools can supply at most "
                f"{supply}, so Kueue admits work that cannot start.",
                "Lower nominalQuota, or raise the pools' maxNodes."
                if supply
                else "Correct its nodeLabels: no pool has them.",
            )


def unreached_pools(analysis: Analysis) -> Iterator[Finding]:
    teams = sorted({key.partition("/")[0] for key in analysis.evidence.queues.local_queues})
    quotas = _quotas(analysis)
    if not quotas:
        return
    for pool in analysis.plan.pools:
        known = [each for each in pool.node_groups if each.shape and each.shape.accelerators]
        if known and not any(_per_node(flavor, name, each) for flavor, name, _ in quotas for each in known):
            yield Finding(
                "PoolWithoutFlavor",
                Severity.WARNING,
                analysis.pool_subject(pool.name),
                "No ResourceFlavor with quota for its GPUs selects its nodes, so queued work never runs there.",
                "Add a flavor for it to the ClusterQueues. This prints one, to copy into your own queues.",
                (f"{PLUGIN} init --kueue --teams {','.join(teams[:8]) or 'default'}",),
            )


def missing_tolerations(analysis: Analysis) -> Iterator[Finding]:
    for flavor, resource, _ in _quotas(analysis):
        for pool, each in analysis.node_group_reports:
            if each.shape is None or not _per_node(flavor, resource, each):
                continue
            for taint in each.shape.taints:
                if not tolerates(flavor.tolerations, taint):
                    yield Finding(
                        "FlavorLacksToleration",
                        Severity.WARNING,
                        f"ResourceFlavor/{flavor.name}",
                        f"It selects pool {pool.name} but does not tolerate its taint {taint_words(taint)}, so a job "
                        "without a toleration of its own is admitted, holds quota and never starts.",
                        f"Add {toleration_for(taint)} to its spec.tolerations.",
                    )


def short_timeout(analysis: Analysis) -> Iterator[Finding]:
    config, (seconds, basis) = analysis.evidence.queues.config, bring_up(analysis)
    timeout = config.pods_ready_timeout if config else None
    if timeout and timeout < seconds and (analysis.pools or analysis.coverage.manifests):
        yield Finding(
            "PodsReadyTimeoutTooShort",
            Severity.WARNING,
            f"ConfigMap/{CONFIG_NAME}",
            f"waitForPodsReady evicts a job after {span(timeout)}, and a new node takes {span(seconds)} ({basis}), "
            "so a job that wakes a pool is evicted before it can start.",
            f"Raise waitForPodsReady.timeout to {format_duration(2 * (seconds + ASSUMED_LOAD) // 60 * 60)}, or admit "
            "jobs through a ProvisioningRequest check.",
        )


def topology_without_nodes(analysis: Analysis) -> Iterator[Finding]:
    known = analysis.evidence.queues
    for queue in known.cluster_queues.values():
        for quota in queue.quotas:
            flavor = known.flavors.get(quota.flavor)
            if not flavor or not analysis.is_accelerator(quota.resource):
                continue
            if not topology.needs_existing_nodes(flavor, queue, known):
                continue
            scalable = [
                pool.name
                for pool, each in analysis.node_group_reports
                if pool.min_nodes < pool.max_nodes and _per_node(flavor, quota.resource, each)
            ]
            pools_unseen = analysis.coverage.manifests and not analysis.node_groups
            if scalable or pools_unseen:
                yield Finding(
                    "TopologyFlavorCannotScaleUp",
                    Severity.WARNING if scalable else Severity.INFO,
                    f"ResourceFlavor/{flavor.name}",
                    f"It is topology-aware, so ClusterQueue {queue.name} admits only onto nodes that exist. Queued "
                    f"work never scales up {f'pool {listed(scalable)}' if scalable else 'a pool'}, and at zero nodes "
                    "it waits for ever.",
                    topology.cure(queue),
                )


def queues_that_admit_nothing(analysis: Analysis) -> Iterator[Finding]:
    rules = rules_of(analysis)
    for queue in analysis.evidence.queues.cluster_queues.values():
        if not any(analysis.is_accelerator(quota.resource) for quota in queue.quotas):
            continue
        subject = f"ClusterQueue/{queue.name}"
        if not analysis.coverage.manifests and not queue.stopped and (answer := rules.inactive(queue)):
            advice = answer.advice
            yield Finding("QueueInactive", Severity.ERROR, subject, answer.message, advice.text, advice.commands)
        if queue.namespace_selector is None:
            message = "It has no namespaceSelector, so it admits work from no namespace."
            fix = "Set spec.namespaceSelector: {} takes every namespace."
            yield Finding("QueueSelectsNoNamespace", Severity.ERROR, subject, message, fix)


CHECKS = (
    topology_without_nodes,
    queues_that_admit_nothing,
    quota_beyond_pools,
    unreached_pools,
    missing_tolerations,
    short_timeout,
)
