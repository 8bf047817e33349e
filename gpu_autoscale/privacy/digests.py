"""Hides the names that an administrator may have taken from a team, and still lets pods match them.

A label such as team=vision is published as two digests. A user whose pod selects that label knows both words, so their
plugin puts them back. Any other digest stays, and matches nothing of theirs, just as the word would not have.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import vendor_of_resource
from gpu_autoscale.model.base import FrozenMap, Labels
from gpu_autoscale.model.gpu_stack import MIG_CONFIG
from gpu_autoscale.model.nodes import DOMAIN, Taint
from gpu_autoscale.model.pods import NodeTerm, Pod
from gpu_autoscale.model.selectors import Requirement, Selector

HIDDEN = re.compile(r"hidden-[0-9a-f]{10}")

# The labels that Kubernetes, the cloud and the GPU Operator set, with values that they choose.
_PUBLIC_LABEL = re.compile(
    r"""(beta\.)?kubernetes\.io/(os|arch|hostname|instance-type) | node\.kubernetes\.io/instance-type | metadata\.name
    | (topology|failure-domain\.beta)\.kubernetes\.io/(zone|region) | topology\.[a-z.]+\.(com|io)/zone
    | machine\.openshift\.io/interruptible-instance | cluster\.x-k8s\.io/interruptible
    | nvidia\.com/(gpu|gpu\.shared|mig-[0-9a-z.+]+)\.(present|product|memory|count|family|replicas|sharing-strategy)
    | nvidia\.com/mig\.(capable|strategy|config\.state) | amd\.com/gpu\.(product-name|vram|family)""",
    re.VERBOSE,
)
_PUBLIC_VALUE = re.compile(r"|true|false|present|-?[0-9]+")
_DEFAULT_MIG_LAYOUT = re.compile(r"all-(disabled|enabled|balanced|[0-9]g\.[0-9]+gb)")
_PUBLIC_TAINT_PREFIXES = ("node.kubernetes.io/", f"{DOMAIN}/")


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


@lru_cache(maxsize=8192)
def hidden(word: str) -> str:
    return f"hidden-{short_digest(word)}"


def readable(text: str) -> str:
    return HIDDEN.sub("(hidden)", text)


@lru_cache(maxsize=8192)
def public_key(key: str) -> str:
    return key if _PUBLIC_LABEL.fullmatch(key) or key == MIG_CONFIG else hidden(key)


@lru_cache(maxsize=8192)
def public_value(key: str, value: str) -> str:
    if _PUBLIC_LABEL.fullmatch(key) or _PUBLIC_VALUE.fullmatch(value):
        return value
    return value if key == MIG_CONFIG and _DEFAULT_MIG_LAYOUT.fullmatch(value) else hidden(value)


def public_labels(labels: Labels) -> FrozenMap[str]:
    return FrozenMap({public_key(key): public_value(key, value) for key, value in labels.items()})


def public_taint(taint: Taint) -> Taint:
    known = taint.key.startswith(_PUBLIC_TAINT_PREFIXES) or vendor_of_resource(taint.key)
    return Taint(taint.key if known else hidden(taint.key), public_value("", taint.value), taint.effect)


def public_selector(selector: Selector) -> Selector:
    return tuple(
        Requirement(public_key(each.key), each.operator, tuple(public_value(each.key, value) for value in each.values))
        for each in selector
    )


def public_terms(terms: Iterable[NodeTerm]) -> tuple[NodeTerm, ...]:
    return tuple(NodeTerm(public_selector(term.labels), public_selector(term.fields)) for term in terms)


def public_resource(resource: str, is_accelerator: Callable[[str], bool]) -> str:
    return resource if "/" not in resource or is_accelerator(resource) else hidden(resource)


class Vocabulary:
    """Turns the digests of the words that a user knows back into those words."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = {hidden(word): word for word in words}

    def word(self, text: str) -> str:
        return self._words.get(text, text)

    def labels(self, labels: Labels) -> FrozenMap[str]:
        return FrozenMap({self.word(key): self.word(value) for key, value in labels.items()})

    def amounts(self, amounts: FrozenMap[int]) -> FrozenMap[int]:
        return FrozenMap({self.word(resource): amount for resource, amount in amounts.items()})

    def taints(self, taints: Iterable[Taint]) -> tuple[Taint, ...]:
        return tuple(replace(each, key=self.word(each.key), value=self.word(each.value)) for each in taints)

    def selector(self, selector: Selector) -> Selector:
        return tuple(
            Requirement(self.word(each.key), each.operator, tuple(map(self.word, each.values))) for each in selector
        )

    def terms(self, terms: Iterable[NodeTerm]) -> tuple[NodeTerm, ...]:
        return tuple(NodeTerm(self.selector(term.labels), self.selector(term.fields)) for term in terms)


def words_of(pod: Pod) -> Iterator[str]:
    """Every word by which the pod could match a node's label, taint or resource, or a pool's selector."""
    needs = pod.needs
    yield from needs.requests
    for pair in (*pod.labels.items(), *needs.node_selector.items()):
        yield from pair
    for toleration in needs.tolerations:
        yield from (toleration.key, toleration.value)
    yield from words_in((*needs.node_affinity, *(NodeTerm(wanted) for _, wanted in pod.preferred_nodes)))


def words_in(terms: Iterable[NodeTerm]) -> Iterator[str]:
    for term in terms:
        for requirement in term.labels:
            yield from (requirement.key, *requirement.values)
