"""Why the kubelet failed a pod. Its status has only a reason and a sentence, so this goes by their wording."""

import re

from gpu_autoscale.codec.meta import Json, shared_text
from gpu_autoscale.model.health import FailureCause, KubeletFailure

ADMISSION_ERROR, EVICTED = "UnexpectedAdmissionError", "Evicted"
_LONGEST_MESSAGE = 300

# The device plugin refuses two shares of one GPU, and the CPU and memory managers refuse what they cannot pin.
_BAD_REQUEST = re.compile(r"maximum request size|too large|invalid request|not enough cpus|memorymanager|NUMA", re.I)
_TOO_FEW = re.compile(r"requested number of devices unavailable for ([\w./-]*\w)")
_NONE_HEALTHY = re.compile(r"cannot allocate (?:unhealthy devices|unregistered device) ([\w./-]*\w)")
# Not the evictions for a pod's own limits, nor "The node had condition", with which a pod that never ran is refused.
_NODE_WAS_LOW = re.compile(r"The node was low on resource: \[?([\w-]+)")


def admission_failure(message: str, at: float, raw_pod: Json) -> KubeletFailure:
    """For a pod that failed with UnexpectedAdmissionError."""
    if not message or _BAD_REQUEST.search(message):
        return other(message, at)
    too_few = _TOO_FEW.search(message)
    named = too_few or _NONE_HEALTHY.search(message)
    if named and _skipped_the_scheduler(raw_pod):
        return other(message, at)
    cause = FailureCause.DEVICES_SHORT if too_few else FailureCause.DEVICE_ERROR
    return KubeletFailure(cause, at, _shortened(message.removeprefix("Pod was rejected: ")), named[1] if named else "")


def eviction(message: str, at: float) -> KubeletFailure:
    """For a pod that failed with the reason Evicted."""
    if low := _NODE_WAS_LOW.search(message):
        return KubeletFailure(FailureCause.NODE_PRESSURE, at, _shortened(message), low[1])
    return other(message, at)


def other(message: str, at: float) -> KubeletFailure:
    return KubeletFailure(FailureCause.OTHER, at, _shortened(message.removeprefix("Pod was rejected: ")))


def _skipped_the_scheduler(raw_pod: Json) -> bool:
    """Whoever creates a pod with spec.nodeName owns that field in managedFields. A binding gives it no owner."""
    return b'"f:nodeName"' in bytes(raw_pod)


def _shortened(message: str) -> str:
    return shared_text(message[:_LONGEST_MESSAGE])
