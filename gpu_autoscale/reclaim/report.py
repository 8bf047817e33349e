"""What a run of `reclaim` found and did. The field names are the JSON's."""

from enum import StrEnum

from gpu_autoscale.model.base import Frozen


class ReclaimAction(StrEnum):
    LISTED = "Listed"  # it is not a Notebook
    NO_CONSENT = "NoConsent"  # its namespace lacks the label
    EXEMPT = "Exempt"
    WOULD_GIVE_NOTICE = "WouldGiveNotice"
    NOTICE_GIVEN = "NoticeGiven"
    UNDER_NOTICE = "UnderNotice"
    WOULD_STOP = "WouldStop"
    STOPPED = "Stopped"
    OVER_LIMIT = "OverLimit"  # this run has stopped --max-stops already
    REFUSED = "Refused"  # a webhook would refuse the stop, or the notice would restart its pod
    FAILED = "Failed"


class IdleWorkload(Frozen, frozen=True, kw_only=True, rename="camel"):
    namespace: str
    kind: str
    name: str
    gpus: float  # physical
    idle_seconds: int  # at least
    idle_gpu_hours: float
    hourly_cost: float | None
    cost: float | None  # of the idle time
    action: ReclaimAction
    message: str
    stop_after: str | None = None
    stop_command: str = ""


class KeptWorkload(Frozen, frozen=True, kw_only=True, rename="camel"):
    """It holds GPUs, and is not known to be idle."""

    namespace: str
    kind: str
    name: str
    reason: str
    message: str
    notice_withdrawn: bool = False


class ReclaimReport(Frozen, frozen=True, kw_only=True, rename="camel"):
    time: str
    applied: bool
    idle: list[IdleWorkload]
    not_idle: list[KeptWorkload]
    errors: list[str]  # the writes that failed
    notes: list[str]
