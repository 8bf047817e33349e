"""Kubeflow Notebooks, which OpenShift AI calls workbenches: their annotations, and the patches that `reclaim` makes."""

from typing import Any

import msgspec

from gpu_autoscale.codec.meta import Json, parse_time
from gpu_autoscale.model.base import Frozen, Labels
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.notebooks import NOTICE_GIVEN, STOP_AFTER, STOPPED, is_exempt
from gpu_autoscale.model.text import format_time
from gpu_autoscale.reclaim.holders import metadata_of

_LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"
_LAST_ACTIVITY_CHECK = "notebooks.kubeflow.org/last_activity_check_timestamp"


class Notebook(Frozen, frozen=True, kw_only=True):
    """A time is 0 where its annotation is absent or unreadable."""

    namespace: str
    name: str
    uid: str = ""
    resource_version: str = ""
    stopping: bool = False
    exempt: bool = False
    last_activity: float = 0
    last_activity_check: float = 0
    has_notice: bool = False  # even one that cannot be read
    notice_given: float = 0
    stop_after: float = 0
    pod_template: object = None  # all that its controller makes the pod from


def decode_notebook(raw: Json) -> Notebook:
    meta = metadata_of(raw)
    annotations = meta.annotations
    return Notebook(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        stopping=STOPPED in annotations or bool(meta.deletion_timestamp),
        exempt=is_exempt(annotations),
        last_activity=_time(annotations, _LAST_ACTIVITY),
        last_activity_check=_time(annotations, _LAST_ACTIVITY_CHECK),
        has_notice=NOTICE_GIVEN in annotations or STOP_AFTER in annotations,
        notice_given=_time(annotations, NOTICE_GIVEN),
        stop_after=_time(annotations, STOP_AFTER),
        pod_template=(
            msgspec.json.decode(raw).get("spec"),
            meta.labels,
            {key: value for key, value in annotations.items() if "notebook" not in key and "kubectl" not in key},
        ),
    )


def _time(annotations: Labels, key: str) -> float:
    try:
        return parse_time(annotations.get(key))
    except UserError:
        return 0


def notice_patch(notebook: Notebook, now: float, stop_after: float) -> dict[str, Any]:
    return _patch(notebook, {NOTICE_GIVEN: format_time(now), STOP_AFTER: format_time(stop_after)})


def withdrawal_patch(notebook: Notebook) -> dict[str, Any]:
    return _patch(notebook, {NOTICE_GIVEN: None, STOP_AFTER: None})


def stop_patch(notebook: Notebook, now: float) -> dict[str, Any]:
    return _patch(notebook, {STOPPED: format_time(now), NOTICE_GIVEN: None, STOP_AFTER: None})


def _patch(notebook: Notebook, annotations: dict[str, str | None]) -> dict[str, Any]:
    """A merge patch that is refused if the Notebook has changed since it was read."""
    return {"metadata": {"resourceVersion": notebook.resource_version, "annotations": annotations}}
