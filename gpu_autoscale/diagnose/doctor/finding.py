"""What a check reports."""

from enum import StrEnum

from gpu_autoscale.model.base import Frozen


class Severity(StrEnum):
    ERROR = "error"  # it does not work
    WARNING = "warning"  # it costs money, time or safety
    INFO = "info"


class Finding(Frozen, frozen=True):
    id: str
    severity: Severity
    object: str  # Kind/name or Kind/namespace/name
    message: str
    fix: str
    commands: tuple[str, ...] = ()


class Checkup(Frozen, frozen=True):
    findings: list[Finding]
    notes: list[str]
