"""Why something was or was not done. Each reason is a class that holds its facts and writes its own message."""

from typing import ClassVar

from msgspec.structs import asdict

from gpu_autoscale.model.base import Frozen


class Reason(Frozen, frozen=True):
    """The class name is the public reason code, in Events, JSON and metrics, so it must never change."""

    warning: ClassVar[bool] = False  # whether its Event has the type Warning
    says: ClassVar[str]  # its message, with fields in braces. One that needs more than that overrides `words`.

    @property
    def code(self) -> str:
        return type(self).__name__

    def words(self, now: float) -> str:
        """The message: a clause with no full stop, so that it can be part of a longer sentence."""
        facts = asdict(self).items()
        return self.says.format(**{name: fact.words(now) if isinstance(fact, Reason) else fact for name, fact in facts})


class Problem(Reason, frozen=True):
    warning = True
