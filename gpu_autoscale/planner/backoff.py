"""How long a MachineSet rests after its machines fail. Every length is a multiple of its readyTimeout."""

from msgspec.structs import replace

from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.reasons.machines import BringUpTimedOut, ProviderFailed
from gpu_autoscale.model.reasons.pools import BackingOff
from gpu_autoscale.planner.fleet import Clock, Group, Member

# By failures in a row; the last repeats. A refused launch costs nothing, but a machine that times out was billed.
AFTER_REFUSED_LAUNCH = (0.25, 0.5, 1, 1.5)
AFTER_TIMEOUT = (0.25, 0.5, 3, 6, 18)
FORGOTTEN_AFTER = 6


def update(group: Group, clock: Clock) -> Backoff | None:
    backoff = group.before.backoff
    if backoff and (
        backoff.revision != group.revision
        or clock.passed(backoff.until + FORGOTTEN_AFTER * group.ready_timeout)
        or any(member.in_service and member.requested_at > backoff.failed_at for member in group.members)
    ):
        backoff = None
    for member in group.members:
        if not (member.before and member.before.failure):
            backoff = _after_failure(member, backoff, clock.now)
    return backoff


def reason_for(group: Group, clock: Clock) -> BackingOff | None:
    backoff = group.backoff
    if backoff is None or not group.resting(clock):
        return None
    return BackingOff(group.name, backoff.failures, backoff.until, backoff.cause, backoff.message)


def _after_failure(member: Member, backoff: Backoff | None, now: float) -> Backoff | None:
    match member.written_off:
        case ProviderFailed(kind=cause, message=message):
            ladder: tuple[float, ...] = AFTER_TIMEOUT if member.node else AFTER_REFUSED_LAUNCH
        case BringUpTimedOut() as timed_out:
            cause, message, ladder = timed_out.stage, timed_out.words(now), AFTER_TIMEOUT
        case _:
            return backoff
    # Machines that were bought together fail as one attempt.
    same_attempt = backoff is not None and member.requested_at <= backoff.failed_at
    failures = (backoff.failures if backoff else 0) + (not same_attempt)
    until = now + member.group.ready_timeout * ladder[min(failures, len(ladder)) - 1]
    if backoff and same_attempt:
        return replace(backoff, until=max(until, backoff.until))
    revision = member.group.revision
    return Backoff(failures=failures, failed_at=now, until=until, cause=cause, message=message, revision=revision)
