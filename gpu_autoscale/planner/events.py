"""The Events that a plan asks for."""

from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import Event, Subject
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.reasons import Reason


def event_on(subject: Pod | Node | Pool, reason: Reason) -> Event:
    if isinstance(subject, Pod):
        return Event(Subject("Pod", subject.name, subject.uid, subject.namespace), reason)
    kind = "Node" if isinstance(subject, Node) else "GPUPool"
    return Event(Subject(kind, subject.name, subject.uid), reason)
