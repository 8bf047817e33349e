"""What the summary says of anti-affinities that reach into other namespaces. No namespace can add much to it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.nodes import HOSTNAME
from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.selectors import Selector
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.privacy.digests import short_digest

MOST_LABELS = 100  # for one namespace, besides those that other namespaces' pods carry


class Avoided(NamedTuple):
    labels: tuple[str, ...]  # digests: a pod that has none of them is selected by no rule
    nodes: frozenset[str]  # but for the rules of these nodes' pods, which reach no further than the node
    everywhere: bool  # and for a rule that may keep any pod out of a zone


def avoided(snapshot: Snapshot, plan: Plan) -> Avoided:
    labels: defaultdict[str, set[str]] = defaultdict(set)
    beyond_the_limit: defaultdict[str, set[str]] = defaultdict(set)
    nodes, everywhere = set(), False
    for pod in snapshot.pods:
        if not pod.needs.anti_affinity or pod.finished:
            continue
        verdict = plan.verdicts.get(pod.key)
        node = pod.node or pod.nominated_node or (verdict.node if verdict else "")
        for term in pod.needs.anti_affinity if node else ():  # a pod that is nowhere keeps nobody away
            if term.selector is None or not term.reaches_beyond(pod.namespace):
                continue
            required = _one_requirement(term.selector)
            if required and len(labels[pod.namespace]) + len(required) <= MOST_LABELS:
                labels[pod.namespace].update(required)
            elif term.topology_key == HOSTNAME:
                nodes.add(node)
            else:
                beyond_the_limit[pod.namespace].update(required)
                everywhere |= not required
    for namespace, words in beyond_the_limit.items():
        others = (pod for pod in snapshot.pods if pod.namespace != namespace)
        labels[namespace] |= words.intersection(word for pod in others for word in label_words(pod.labels))
    digests = {short_digest(word) for words in labels.values() for word in words}
    return Avoided(tuple(sorted(digests)), frozenset(nodes), everywhere)


def label_words(labels: Labels) -> Iterator[str]:
    for key, value in labels.items():
        yield from (key, f"{key}={value}")


def _one_requirement(selector: Selector) -> list[str]:
    """A pod must have one of these labels to be selected. With none, any pod could be."""
    with_values = ([f"{each.key}={value}" for value in each.values] for each in selector if each.operator == "In")
    return next(with_values, None) or [each.key for each in selector if each.operator == "Exists"][:1]
