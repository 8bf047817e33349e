"""When to plan again, even if nothing in the cluster changes."""


class Deadlines:
    """Collects the times at which one phase would decide differently. The phase returns the earliest."""

    def __init__(self, now: float) -> None:
        self._now = now
        self.earliest: float | None = None

    def add(self, deadline: float) -> None:
        """A deadline that has passed is ignored, because this plan already takes it into account."""
        if deadline > self._now and (self.earliest is None or deadline < self.earliest):
            self.earliest = deadline

    def passed(self, deadline: float) -> bool:
        """Whether the deadline has passed. If not, there will be a plan when it does."""
        self.add(deadline)
        return self._now >= deadline

    def plan_again_at_once(self) -> None:
        self.earliest = self._now


def earliest(*deadlines: float | None) -> float | None:
    return min((deadline for deadline in deadlines if deadline is not None), default=None)
