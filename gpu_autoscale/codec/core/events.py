"""The Kubernetes Events that the scaler writes."""

import hashlib
from typing import Any

from gpu_autoscale.codec.ours.pools import API_VERSION
from gpu_autoscale.model.plan import Event
from gpu_autoscale.model.text import format_time, one_line
from gpu_autoscale.privacy.reasons import public_words

COMPONENT = "gpu-autoscale"
_LONGEST_MESSAGE = 2000
_API_VERSIONS = {
    "GPUPool": API_VERSION,
    "ProvisioningRequest": "autoscaling.x-k8s.io/v1",
    "Notebook": "kubeflow.org/v1",
}


def encode_event(event: Event, now: float, *, standing: bool, topic: str = "") -> dict[str, Any]:
    """The name is a hash of the content, so that sending it twice makes one Event.

    A `standing` event describes a lasting state. Its name leaves out the time, so a new leader does not repeat it.
    Where its message changes with time too, a `topic` stands in for that.
    """
    subject, reason = event.subject, event.reason
    words = public_words(reason, subject.namespace, now) if subject.namespace else reason.words(now)
    message, stamp = one_line(words)[:_LONGEST_MESSAGE], format_time(now)
    content = (subject.kind, subject.name, subject.uid, event.reason.code, topic or message, "" if standing else stamp)
    digest = hashlib.sha256(repr(content).encode()).hexdigest()[:16]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "namespace": subject.namespace or "default",
            "name": f"{subject.name[:200].rstrip('.-')}.{digest}",
        },
        "involvedObject": {
            "apiVersion": _API_VERSIONS.get(subject.kind, "v1"),
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": "Warning" if event.reason.warning else "Normal",
        "reason": event.reason.code,
        "message": message,
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
