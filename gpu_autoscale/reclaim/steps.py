"""Takes the step that is due for each Notebook, or in a dry run says what it would be."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.model.text import format_time
from gpu_autoscale.reclaim.decide import (
    LastUse,
    Measurements,
    NotebookStep,
    ReclaimRules,
    last_use,
    next_step,
    stop_time,
)
from gpu_autoscale.reclaim.holders import GpuHolder
from gpu_autoscale.reclaim.notebooks import Notebook
from gpu_autoscale.reclaim.report import ReclaimAction
from gpu_autoscale.reclaim.writes import NotebookWriter, Refused

ATTEMPTS = 3  # the culler rewrites a Notebook every minute, so a conflict is ordinary


class NotebookResult(NamedTuple):
    """`action` and `message` matter only if the workload is idle."""

    use: LastUse | None  # None if it holds no GPU, or is about to hold none
    action: ReclaimAction = ReclaimAction.LISTED
    message: str = ""
    stop_after: float = 0
    withdrawn: bool = False


class NotebookSteps:
    def __init__(
        self, writer: NotebookWriter | None, rules: ReclaimRules, measured: Measurements, clock: Callable[[], float]
    ) -> None:
        """Without a writer it is a dry run."""
        self._writer, self._rules, self._measured, self._clock = writer, rules, measured, clock
        self._stops = 0
        self.errors: list[str] = []

    def take(self, notebook: Notebook, holder: GpuHolder | None) -> NotebookResult:
        """A failed write is recorded in `errors`, and does not hold back the other Notebooks."""
        try:
            return self._take_despite_conflicts(notebook, holder)
        except Refused as refusal:
            use = last_use(holder, notebook, self._measured) if holder else None
            return NotebookResult(use, ReclaimAction.REFUSED, f"only its owner can stop it: {refusal}")
        except ApiError as error:
            if error.status == 404:
                return NotebookResult(None)
            self.errors.append(f"Notebook {notebook.namespace}/{notebook.name}: {error}")
            use = last_use(holder, notebook, self._measured) if holder else None
            return NotebookResult(use, ReclaimAction.FAILED, "the API server did not accept the change")

    def _take_despite_conflicts(self, notebook: Notebook, holder: GpuHolder | None) -> NotebookResult:
        """After a conflict the Notebook is judged again: its owner may just have used it, or exempted it."""
        for _ in range(ATTEMPTS - 1):
            try:
                return self._take(notebook, holder)
            except ApiError as error:
                if error.status != 409 or self._writer is None:
                    raise
                current = self._writer.reread(notebook)
                if current.uid != notebook.uid:
                    return NotebookResult(None)
                notebook = current
        return self._take(notebook, holder)

    def _take(self, notebook: Notebook, holder: GpuHolder | None) -> NotebookResult:
        use = last_use(holder, notebook, self._measured) if holder and not notebook.stopping else None
        step = next_step(notebook, use, self._rules, self._measured.now)
        if holder is None or use is None or step in (NotebookStep.NOTHING, NotebookStep.WITHDRAW):
            return self._leave_running(notebook, holder, use, withdraw=step is NotebookStep.WITHDRAW)
        if step is NotebookStep.WAIT:
            ends = stop_time(notebook, self._rules)
            return NotebookResult(use, ReclaimAction.UNDER_NOTICE, f"it has notice until {format_time(ends)}", ends)
        if step is NotebookStep.STOP:
            return self._stop(notebook, holder, use)
        if self._writer is None:
            return NotebookResult(use, ReclaimAction.WOULD_GIVE_NOTICE, "--apply would give it notice")
        ends = self._writer.give_notice(notebook, holder, use, self._clock(), self._rules.notice)
        return NotebookResult(use, ReclaimAction.NOTICE_GIVEN, f"it was given notice until {format_time(ends)}", ends)

    def _leave_running(
        self, notebook: Notebook, holder: GpuHolder | None, use: LastUse | None, *, withdraw: bool
    ) -> NotebookResult:
        because, now = "", self._measured.now
        if use and notebook.exempt:
            because = "its owner has exempted it"
        elif use and use.reason:
            because = use.reason.words(now)
        if withdraw and self._writer:
            self._writer.withdraw(notebook, holder, because, now)
        return NotebookResult(use, ReclaimAction.EXEMPT, because, withdrawn=withdraw and self._writer is not None)

    def _stop(self, notebook: Notebook, holder: GpuHolder, use: LastUse) -> NotebookResult:
        if self._stops >= self._rules.max_stops:
            return NotebookResult(use, ReclaimAction.OVER_LIMIT, "--max-stops leaves it to a later run")
        if self._writer is None:
            self._stops += 1
            return NotebookResult(use, ReclaimAction.WOULD_STOP, "its notice has run out, so --apply would stop it")
        try:
            self._writer.stop(notebook, holder, use, self._clock())
        except ApiError as error:
            if error.may_have_succeeded:
                self._stops += 1
            raise
        self._stops += 1
        return NotebookResult(use, ReclaimAction.STOPPED, "it was stopped")
