"""Whether a workload is idle, and what is due for a Notebook. Whatever is not known counts as use."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.notebooks import NOTICE_LAPSES_AFTER
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.reclaim import reasons
from gpu_autoscale.reclaim.activity import PodActivity
from gpu_autoscale.reclaim.holders import GpuHolder
from gpu_autoscale.reclaim.notebooks import Notebook

_LONGEST_CULLER_PERIOD = 15 * 60  # it checks every minute unless told otherwise
_ANNOTATION = "last-activity annotation"
_FIRST_SAMPLE_DELAY = 120  # from a pod's start until DCGM names it


class ReclaimRules(Frozen, frozen=True, kw_only=True):
    idle: float
    notice: float
    max_stops: int


class Measurements(Frozen, frozen=True, kw_only=True):
    since: float  # the start of the metrics that were read
    now: float
    activity: Mapping[str, PodActivity]  # by namespace/name


class LastUse(NamedTuple):
    """A workload has been idle since `at` for certain. `reason` is None if that is as far back as was looked."""

    at: float
    reason: Reason | None


class NotebookStep(StrEnum):
    NOTHING = "Nothing"
    GIVE_NOTICE = "GiveNotice"
    WAIT = "Wait"
    WITHDRAW = "Withdraw"
    STOP = "Stop"


def last_use(holder: GpuHolder, notebook: Notebook | None, measured: Measurements) -> LastUse:
    """One pod at work keeps the whole workload from being idle."""
    signs = [LastUse(measured.since, None), *_signs_on_gpus(holder, measured)]
    if notebook:
        signs += _signs_of_a_user(holder, notebook, measured)
        # A crash loop looks like CPU use, and leaves gaps in the samples.
        ran = max(measured.activity[pod.key].ran for pod in (*holder.pods, *holder.other_pods))
        signs = [each if _stands(each.reason) else each._replace(at=min(each.at, ran)) for each in signs]
    return max(signs, key=lambda sign: sign.at)


def _stands(sign: Reason | None) -> bool:
    """Whether it shows use even of a Notebook that does nothing but crash."""
    typed = isinstance(sign, reasons.NotebookInUse) and sign.sign == _ANNOTATION
    return typed or isinstance(sign, reasons.GpuComputed | reasons.RecentlyStarted | None)


def _signs_on_gpus(holder: GpuHolder, measured: Measurements) -> Iterator[LastUse]:
    """Of signs at the same time the first is reported, so the most telling come first."""
    for pod in holder.pods:
        activity, started = measured.activity[pod.key], pod.started or measured.now
        yield LastUse(activity.computed, reasons.GpuComputed(activity.computed))
        yield LastUse(activity.gpu_shared, reasons.GpuShared())
        if activity.gpu_unmeasured <= started + _FIRST_SAMPLE_DELAY:
            yield LastUse(max(started, activity.gpu_unmeasured), reasons.RecentlyStarted(started))
        yield LastUse(activity.gpu_unmeasured, reasons.GpuSamplesMissing(activity.gpu_unmeasured))


def _signs_of_a_user(holder: GpuHolder, notebook: Notebook, measured: Measurements) -> Iterator[LastUse]:
    yield LastUse(notebook.last_activity, reasons.NotebookInUse(notebook.last_activity, _ANNOTATION))
    # The annotation stays behind when the culler that writes it is turned off. Its other annotation shows that.
    culler_has_stopped = 0 < notebook.last_activity_check < measured.now - _LONGEST_CULLER_PERIOD
    for pod in (*holder.pods, *holder.other_pods):
        activity = measured.activity[pod.key]
        yield LastUse(activity.cpu_busy, reasons.NotebookInUse(activity.cpu_busy, "CPU use"))
        if not notebook.last_activity or culler_has_stopped:
            yield LastUse(activity.cpu_unmeasured, reasons.NotebookUseUnknown())


def is_idle(use: LastUse, rules: ReclaimRules, now: float) -> bool:
    return use.at <= now - rules.idle


def notice_is_current(notebook: Notebook, rules: ReclaimRules, now: float) -> bool:
    readable = 0 < notebook.notice_given <= min(now, notebook.stop_after)
    return readable and now < notebook.notice_given + rules.notice + NOTICE_LAPSES_AFTER


def stop_time(notebook: Notebook, rules: ReclaimRules) -> float:
    """A run with a shorter --notice does not cut short the notice that the owner was given."""
    return max(notebook.stop_after, notebook.notice_given + rules.notice)


def next_step(notebook: Notebook, use: LastUse | None, rules: ReclaimRules, now: float) -> NotebookStep:
    """For a Notebook in a namespace that has agreed. `use` is None if it holds no GPU."""
    if use is None or notebook.stopping or notebook.exempt or not is_idle(use, rules, now):
        return NotebookStep.WITHDRAW if notebook.has_notice else NotebookStep.NOTHING
    # Between two runs it may have been used, and have gone idle again. That use withdrew the notice too.
    if not notice_is_current(notebook, rules, now) or use.at > notebook.notice_given:
        return NotebookStep.GIVE_NOTICE
    return NotebookStep.STOP if now >= stop_time(notebook, rules) else NotebookStep.WAIT
