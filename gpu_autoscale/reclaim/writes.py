"""Gives notice to a Notebook, withdraws it, or stops the Notebook."""

import math
from contextlib import suppress
from typing import Any

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.core.events import encode_event
from gpu_autoscale.codec.plugin.workload_kinds import NOTEBOOK
from gpu_autoscale.model.notebooks import exempt_command
from gpu_autoscale.model.plan import Event, Subject
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.text import format_time
from gpu_autoscale.reclaim import notebooks, reasons
from gpu_autoscale.reclaim.decide import LastUse
from gpu_autoscale.reclaim.holders import GpuHolder
from gpu_autoscale.reclaim.notebooks import Notebook

_RESTARTS = "a webhook would change its pod on any write, as when its hardware profile has changed"


class Refused(Exception):
    """Admission stands in the way, so this account leaves the Notebook alone. The message is a clause."""


class NotebookWriter:
    """Each method raises ApiError, with status 409 if the Notebook has changed since it was read."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def reread(self, notebook: Notebook) -> Notebook:
        return notebooks.decode_notebook(self._api.get(NOTEBOOK.path(notebook.namespace, notebook.name)))

    def give_notice(self, notebook: Notebook, holder: GpuHolder, use: LastUse, now: float, notice: float) -> float:
        """Returns when the notice runs out. The Events come first, so that no notice runs that nobody was told of."""
        stop_after = math.ceil(now + notice)
        exempt = exempt_command(notebook.namespace, notebook.name)
        reason = reasons.IdleNotebookNotice(notebook.name, now - use.at, format_time(stop_after), exempt)
        patch = notebooks.notice_patch(notebook, now, stop_after)
        if self._would_change_pod(notebook, patch):
            raise Refused(_RESTARTS)
        self._patch(notebook, notebooks.stop_patch(notebook, now), dry_run=True)
        self._tell(notebook, holder, reason, now)
        self._patch(notebook, patch)
        return stop_after

    def withdraw(self, notebook: Notebook, holder: GpuHolder | None, because: str, now: float) -> None:
        """Where the annotations cannot be taken off, they stay. They stop nothing once it has been used."""
        patch = notebooks.withdrawal_patch(notebook)
        with suppress(Refused):
            if notebook.stopping or not self._would_change_pod(notebook, patch):
                self._patch(notebook, patch)
        if because:
            self._try_to_tell(notebook, holder, reasons.IdleNoticeWithdrawn(notebook.name, because), now)

    def stop(self, notebook: Notebook, holder: GpuHolder, use: LastUse, now: float) -> None:
        self._patch(notebook, notebooks.stop_patch(notebook, now))
        self._try_to_tell(notebook, holder, reasons.IdleNotebookStopped(notebook.name, now - use.at), now)

    def _would_change_pod(self, notebook: Notebook, patch: dict[str, Any]) -> bool:
        """OpenShift AI's webhook merges the hardware profile, as it is now, into every write."""
        return self._patch(notebook, patch, dry_run=True).pod_template != notebook.pod_template

    def _patch(self, notebook: Notebook, patch: dict[str, Any], *, dry_run: bool = False) -> Notebook:
        path, query = NOTEBOOK.path(notebook.namespace, notebook.name), {"dryRun": "All"} if dry_run else None
        try:
            return notebooks.decode_notebook(self._api.send("PATCH", path, patch, query=query))
        except ApiError as error:
            if "denied the request" in error.cause:
                raise Refused(error.cause.rstrip(".")) from None
            if "reclaim may not change" in error.cause:  # our own policy, on what a webhook has added
                raise Refused(_RESTARTS) from None
            raise

    def _try_to_tell(self, notebook: Notebook, holder: GpuHolder | None, reason: Reason, now: float) -> None:
        """The write that it reports is made, and must be reported as made even if the Event is lost."""
        with suppress(ApiError):
            self._tell(notebook, holder, reason, now)

    def _tell(self, notebook: Notebook, holder: GpuHolder | None, reason: Reason, now: float) -> None:
        """`oc describe notebook` shows the Notebook's Events, and the dashboard shows its pod's."""
        subjects = [Subject(NOTEBOOK.name, notebook.name, notebook.uid, notebook.namespace)]
        if holder:
            subjects += [Subject("Pod", pod.name, pod.uid, pod.namespace) for pod in holder.pods]
        # A withdrawal that could not be written comes up in every run, and is told once for each notice.
        topic = str(notebook.notice_given) if isinstance(reason, reasons.IdleNoticeWithdrawn) else ""
        for subject in subjects:
            event = encode_event(Event(subject, reason), now, standing=bool(topic), topic=topic)
            try:
                self._api.send("POST", kinds.EVENT.path(notebook.namespace), event)
            except ApiError as error:
                if error.status != 409:  # an earlier attempt sent the same Event
                    raise
