"""Why something was or was not done. Each reason is a type with its facts, and the one place that words them."""

from typing import ClassVar

from gpu_autoscale.model.base import Frozen


class Reason(Frozen, frozen=True):
    """Its class name is its public code."""

    warning: ClassVar[bool] = False

    @property
    def code(self) -> str:
        return type(self).__name__

    def words(self, now: float) -> str:
        """A clause in plain words, with the numbers and no full stop."""
        raise NotImplementedError
