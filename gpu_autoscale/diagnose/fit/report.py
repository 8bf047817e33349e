"""What `fit` reports. The field names and the verdicts are public, as JSON."""

from enum import StrEnum

import msgspec

from gpu_autoscale.model.base import Frozen


class FitVerdict(StrEnum):
    """From best to worst."""

    RUNS_NOW = "RunsNow"
    AFTER_SCALE_UP = "AfterScaleUp"
    WAITS = "Waits"
    UNKNOWN = "Unknown"  # too little is known to tell
    NEVER = "Never"
    INVALID = "Invalid"


class Fit(Frozen, frozen=True, kw_only=True, rename="camel"):
    kind: str
    namespace: str
    name: str
    verdict: FitVerdict
    message: str
    pods: int
    gpus: int
    nodes: tuple[str, ...] = ()  # those that exist
    node_groups: tuple[str, ...] = msgspec.field(default=(), name="machineSets")  # those whose new nodes it waits for
    seconds_to_start: int | None = None
    next: str = ""


class FitReport(Frozen, frozen=True):
    workloads: list[Fit]
    notes: list[str]
