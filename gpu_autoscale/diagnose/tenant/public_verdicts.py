"""The summary's entries for waiting pods: the plan's verdict, and the answer that `why` gives an administrator."""

from collections.abc import Hashable, Iterator
from itertools import chain, islice, zip_longest

from msgspec.structs import replace

from gpu_autoscale.codec.ours.public_reasons import publish_reason
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.why.pending import headline
from gpu_autoscale.diagnose.why.pods import why_pod
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import pods
from gpu_autoscale.model.summary import PublicVerdict
from gpu_autoscale.privacy.digests import short_digest

MAX_PODS = 2000
# To explain a pod that has no node on its way is to check it against every GPU node.
MAX_NODE_CHECKS = 20_000


def public_verdicts(analysis: Analysis) -> tuple[PublicVerdict, ...]:
    alike: dict[Hashable, list[Verdict]] = {}
    for verdict in _taking_turns(analysis):
        outcome = (verdict.reason.code, headline(verdict, analysis).code, verdict.node, verdict.pool)
        alike.setdefault((_kind_of(verdict.pod), outcome), []).append(verdict)
    entries: dict[str, tuple[PublicVerdict, list[str]]] = {}
    checks_left = MAX_NODE_CHECKS
    for verdicts in alike.values():
        verdict = verdicts[0]
        checks = 0 if _is_quick(verdict) else len(analysis.gpu_nodes)
        answer = why_pod(verdict.pod, analysis) if checks <= checks_left else None
        checks_left -= checks if answer else 0
        reason = headline(verdict, analysis)
        entry = PublicVerdict(
            reason=publish_reason(reason if isinstance(reason, pods.NodeOnItsWay) else verdict.reason),
            headline=reason.code,
            answer=answer.reason if answer else "",
            needs_action=answer is not None and answer.advice.needed,
            pool=verdict.pool,
            node_group=verdict.node_group,
            node=verdict.node,
        )
        _, digests = entries.setdefault(repr(entry), (entry, []))
        digests += [short_digest(each.pod.uid) for each in verdicts]
    # Sorted, so that their order does not show which pods share a namespace.
    return tuple(replace(entry, pods=tuple(sorted(digests))) for _, (entry, digests) in sorted(entries.items()))


def _taking_turns(analysis: Analysis) -> Iterator[Verdict]:
    """The oldest pod of each namespace, then the next of each, so that no team can crowd out another."""
    by_namespace: dict[str, list[Verdict]] = {}
    for verdict in sorted(analysis.plan.verdicts.values(), key=lambda each: (each.pod.created, each.pod.key)):
        by_namespace.setdefault(verdict.pod.namespace, []).append(verdict)
    in_turns = chain.from_iterable(zip_longest(*by_namespace.values()))
    return islice(filter(None, in_turns), MAX_PODS)


def _kind_of(pod: Pod) -> Hashable:
    """Pods of one kind get the same answer. Whose they are matters only if that ties them to other objects."""
    in_a_rollout = pod.owner is not None and pod.owner.kind in ("ReplicaSet", "ReplicationController")
    near_others = pod.needs.affinity or pod.needs.anti_affinity or pod.needs.spread
    if in_a_rollout or near_others or pod.volume_claims or pod.device_claims or pod.gates or pod.gang:
        return pod.namespace, pod.owner, pod.needs, pod.volume_claims, pod.device_claims, pod.gates, pod.gang
    return pod.needs, pod.gpu_fraction


def _is_quick(verdict: Verdict) -> bool:
    return not verdict.is_demand or isinstance(verdict.reason, pods.FitsNow | pods.NodeOnItsWay)
