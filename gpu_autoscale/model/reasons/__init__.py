"""Why something was or was not done. Each reason is a class that holds its facts and writes its own message.

A fact is for administrators alone, unless its type says who else may read it. `privacy.reasons` acts on that.
"""

from enum import Enum, auto
from typing import Annotated, ClassVar, TypeVar

from msgspec.structs import asdict

from gpu_autoscale.model.base import Frozen


class Readers(Enum):
    EVERYONE = auto()
    OWNER = auto()  # of the pod or the request that the reason is about
    OWNER_IF_WELL_KNOWN = auto()  # a label or a taint: an administrator's own may be named after another team
    ITS_NAMESPACE = auto()  # a namespace/name, unless it is the platform's


_Fact = TypeVar("_Fact")
Public = Annotated[_Fact, Readers.EVERYONE]
Own = Annotated[_Fact, Readers.OWNER]
WellKnown = Annotated[_Fact, Readers.OWNER_IF_WELL_KNOWN]
Namespaced = Annotated[_Fact, Readers.ITS_NAMESPACE]


class Reason(Frozen, frozen=True):
    """The class name is the public reason code, in Events, JSON and metrics, so it must never change."""

    warning: ClassVar[bool] = False  # whether its Event has the type Warning
    says: ClassVar[str]  # its message, with fields in braces. One that needs more than that overrides `words`.
    gist: ClassVar[str] = ""  # its message for someone who may not read a fact that has no default

    @property
    def code(self) -> str:
        return type(self).__name__

    def words(self, now: float) -> str:
        """The message: a clause with no full stop, so that it can be part of a longer sentence."""
        facts = asdict(self).items()
        return self.says.format(**{name: fact.words(now) if isinstance(fact, Reason) else fact for name, fact in facts})


class Problem(Reason, frozen=True):
    warning = True


def quoting(message: str) -> str:
    """What another program said, to put at the end of a clause. Nothing, if it is empty or withheld."""
    return f": {message.rstrip('. ')}" if message else ""
