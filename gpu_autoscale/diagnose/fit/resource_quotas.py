"""Whether a namespace's ResourceQuotas let pods be created."""

from collections import Counter
from collections.abc import Iterator

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.quantities import CPU, DISK, MEMORY, PODS, Resources, format_amount
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.model.workloads import Part, ResourceQuota, Unit

Charged = Counter[tuple[str, str, str]]  # by namespace, ResourceQuota and key


class NamespaceQuotas:
    """Its messages are clauses, and are empty where nothing is in the way."""

    def __init__(self, namespace: str, analysis: Analysis) -> None:
        self._quotas = [each for each in analysis.evidence.resource_quotas if each.namespace == namespace]
        self._of_pods: Counter[str] = Counter()  # for a quota that has not been applied yet, and so has no status
        if any(each.used is None for each in self._quotas):
            for pod in analysis.snapshot.pods:
                if pod.namespace == namespace and not pod.finished:
                    self._of_pods.update(_usage(pod.needs.requests, {}))

    def never_allows(self, unit: Unit) -> str:
        for quota in self._quotas:
            required = {key if "." in key else f"requests.{key}" for key in quota.hard}
            if unset := sorted({key for part in unit if _in_scope(part, quota) for key in part.unset & required}):
                return f"{quota.kind} {quota.name} rejects its pods, as not every container sets {listed(unset)}"
        for quota, key, amount in self._needed(unit):
            if amount > quota.hard[key]:
                return f"{_needs(key, amount, quota)} allows {_words(key, quota.hard[key])}"
        return ""

    def take(self, unit: Unit, charged: Charged) -> str:
        """Adds the pods to `charged` if there is room for them."""
        needed = list(self._needed(unit))
        for quota, key, amount in needed:
            used: Resources = quota.used or {}
            if quota.used is None and not quota.scopes:
                used = self._of_pods
            left = max(0, quota.hard[key] - used.get(key, 0) - charged[_account(quota, key)])
            if amount > left:
                return f"{_needs(key, amount, quota)} has {_words(key, left)} left"
        charged.update({_account(quota, key): amount for quota, key, amount in needed})
        return ""

    def _needed(self, unit: Unit) -> Iterator[tuple[ResourceQuota, str, int]]:
        for quota in self._quotas:
            total: Counter[str] = Counter()
            for part in unit:
                if _in_scope(part, quota):
                    total.update(
                        {key: n * part.count for key, n in _usage(part.pod.needs.requests, part.limits).items()}
                    )
            yield from ((quota, key, amount) for key, amount in total.items() if key in quota.hard)


def _account(quota: ResourceQuota, key: str) -> tuple[str, str, str]:
    return quota.namespace if quota.kind == "ResourceQuota" else "", quota.name, key


def _usage(requests: Resources, limits: Resources) -> dict[str, int]:
    """What one pod counts as. Kubernetes counts an extended resource only under its `requests.` key."""
    usage = {f"requests.{name}": amount for name, amount in requests.items()}
    usage |= {name: amount for name, amount in requests.items() if "/" not in name}
    usage |= {f"limits.{name}": amount for name, amount in limits.items() if name in (CPU, MEMORY, DISK)}
    return usage | {PODS: 1, "count/pods": 1}


def _in_scope(part: Part, quota: ResourceQuota) -> bool:
    """A quota's scopes are matched as a selector, against labels made up of what is true of the pod."""
    needs = part.pod.needs
    facts = {"Terminating" if part.has_deadline else "NotTerminating": ""}
    facts["BestEffort" if part.best_effort else "NotBestEffort"] = ""
    if part.pod.priority_class:
        facts["PriorityClass"] = part.pod.priority_class
    if any(term.namespaces or term.namespace_selector is not None for term in (*needs.affinity, *needs.anti_affinity)):
        facts["CrossNamespacePodAffinity"] = ""
    return selects(quota.scopes, facts)


def _needs(key: str, amount: int, quota: ResourceQuota) -> str:
    return f"it needs {_words(key, amount)} of {key}, and {quota.kind} {quota.name}"


def _words(key: str, amount: int) -> str:
    return format_amount(key.removeprefix("requests.").removeprefix("limits."), amount)
