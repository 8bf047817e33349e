"""The one filter between a reason and a team. Events, ProvisioningRequests and the summary all go through it."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from gpu_autoscale.model import reasons
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.reasons import Readers, Reason
from gpu_autoscale.model.reasons.pods import Rejection
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.privacy import digests

EVERYONE = ""  # in place of a namespace


class Withheld(Reason, frozen=True):
    """A reason of which the reader may know only the kind."""

    stands_for: str

    @property
    def code(self) -> str:
        return self.stands_for

    def words(self, now: float) -> str:
        gist = reason_named(self.code).gist
        return gist or f"the scaler's reason is {self.code}; an administrator can see the details"


def disclosed(reason: Reason, namespace: str) -> Reason:
    """The reason as the team that owns the namespace may read it. A fact that it may not falls back on its default."""
    if isinstance(reason, Withheld):
        return reason
    facts = {}
    for field in fields_of(type(reason)):
        fact = getattr(reason, field.name)
        readers = getattr(field.type, "__metadata__", (None,))[0]
        if _may_read(namespace, fact, readers):
            well_known = readers is Readers.OWNER_IF_WELL_KNOWN
            facts[field.name] = _masked(fact, field.name, reason) if well_known else _nested(fact, namespace)
        elif field.required:
            return Withheld(reason.code)
    return type(reason)(**facts)


def public_words(reason: Reason, namespace: str, now: float) -> str:
    return digests.readable(disclosed(reason, namespace).words(now))


def _may_read(namespace: str, fact: Any, readers: Readers | None) -> bool:
    if readers is None or namespace == EVERYONE:
        return readers is Readers.EVERYONE
    if readers is Readers.ITS_NAMESPACE:
        home = fact.partition("/")[0]
        return home == namespace or GpuStack().is_platform(home)
    return True


def _nested(fact: Any, namespace: str) -> Any:
    if isinstance(fact, Reason):
        return disclosed(fact, namespace)
    if isinstance(fact, Rejection):
        return replace(fact, reason=disclosed(fact.reason, namespace))
    return tuple(_nested(each, namespace) for each in fact) if type(fact) is tuple else fact


def _masked(fact: Taint | Requirement | str | None, name: str, reason: Reason) -> Any:
    """A string is a label's key, or a value under the reason's key."""
    if isinstance(fact, Taint):
        return digests.public_taint(fact)
    if isinstance(fact, Requirement):
        return digests.public_selector((fact,))[0]
    if fact is None:
        return None
    key = getattr(getattr(reason, "requirement", None) or reason, "key", "")
    return digests.public_key(fact) if name == "key" else digests.public_value(key, fact)


fields_of = cache(msgspec.structs.fields)


def reason_named(code: str) -> type[Reason]:
    """The base class for a code that this version does not have."""
    return _by_code().get(code, Reason)


@cache
def _by_code() -> Mapping[str, type[Reason]]:
    def below(kind: type[Reason]) -> Iterator[type[Reason]]:
        for each in kind.__subclasses__():
            yield from (each, *below(each))

    for module in pkgutil.iter_modules(reasons.__path__):
        importlib.import_module(f"{reasons.__name__}.{module.name}")
    return {kind.__name__: kind for kind in below(Reason)}
