"""Records what was done and what blocks a pod or a pool, once each: in the log, and as Kubernetes Events."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import structlog

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.core.events import encode_event
from gpu_autoscale.codec.kinds import EVENT
from gpu_autoscale.codec.ours.status import scaling
from gpu_autoscale.controller.pod_events import NodeProgress, SpotLosses
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.plan import Event, Plan, Step, Subject
from gpu_autoscale.model.reasons.pools import UnreadableObject
from gpu_autoscale.model.snapshot import Snapshot, Unreadable

EVENT_LIFE = 3 * 3600 + 60  # OpenShift deletes an Event after three hours, and a pod can wait for longer

log = structlog.get_logger()


class EventRecorder:
    def __init__(self, api: Api, queue: WriteQueue, dry_run: bool) -> None:
        self._api, self._queue, self._dry_run = api, queue, dry_run
        self._sent_at: dict[tuple[Subject, str], float] = {}  # for each Event about a lasting condition
        self._advice: dict[str, tuple[int, int, str]] = {}
        self._unreadable: set[Unreadable] = set()
        self._progress, self._spot_losses = NodeProgress(), SpotLosses()

    def forget(self) -> None:
        """Events of an earlier term may never have been sent."""
        self._sent_at = {}
        self._progress, self._spot_losses = NodeProgress(), SpotLosses()

    def done(self, step: Step, now: float, may_publish: Callable[[], bool]) -> None:
        self._progress.done(step)
        for event in step.events:
            _log(event, now)
            body = encode_event(event, now, standing=False)
            self._queue.post(body["metadata"]["name"], partial(self._send, body, may_publish))

    def planned(self, snapshot: Snapshot, plan: Plan, now: float, may_publish: Callable[[], bool]) -> None:
        events = {(event.subject, event.reason.code): event for event in (*plan.events, *_unreadable_pods(snapshot))}
        for key in self._sent_at.keys() - events.keys():
            if key[0].kind == "Pod":  # moot once the pod no longer waits; a pool's past failure is still sent
                self._queue.withdraw(key)
            del self._sent_at[key]
        for key, event in events.items():
            if key not in self._sent_at:
                _log(event, now)
            if now - self._sent_at.get(key, -math.inf) > EVENT_LIFE:
                self._sent_at[key] = now
                self._queue.post(key, partial(self._send, encode_event(event, now, standing=True), may_publish))
        for event, topic in (*self._spot_losses.events(snapshot, plan, now), *self._progress.events(plan, now)):
            body = encode_event(event, now, standing=True, topic=topic)
            self._queue.post(body["metadata"]["name"], partial(self._send, body, may_publish))
        self._advise(plan, now)
        for broken in set(snapshot.unreadable) - self._unreadable:
            log.warning("an object cannot be read", kind=broken.kind, name=broken.name, error=broken.error)
        self._unreadable = set(snapshot.unreadable)

    def _advise(self, plan: Plan, now: float) -> None:
        advice = {}
        for resize in plan.resizes:
            if not (self._dry_run or resize.advised_because):
                continue
            advice[resize.node_group.name] = (resize.before, resize.after, resize.reason.code)
            if advice[resize.node_group.name] != self._advice.get(resize.node_group.name):
                log.info(
                    f"advice: {scaling(resize).words(now)}",
                    pool=resize.pool,
                    machineSet=resize.node_group.name,
                    replicas=resize.after,
                    notDoneBecause=resize.advised_because.words(now) if resize.advised_because else "this is a dry run",
                )
        for node_group in self._advice.keys() - advice.keys():
            log.info(f"advice withdrawn for {node_group}", machineSet=node_group)
        self._advice = advice

    def _send(self, body: dict[str, Any], may_publish: Callable[[], bool]) -> None:
        if not may_publish():
            return
        try:
            self._api.send("POST", EVENT.path(body["metadata"]["namespace"]), body)
        except ApiError as error:
            already_exists = error.status == 409
            namespace_is_going = error.status == 404 or "terminated" in error.cause
            if not (already_exists or namespace_is_going):
                raise


def _unreadable_pods(snapshot: Snapshot) -> Iterator[Event]:
    """No plan speaks of these, so their owners would otherwise hear nothing."""
    for each in snapshot.unreadable:
        if each.kind == "Pod" and each.uid:
            namespace, _, name = each.name.partition("/")
            yield Event(Subject("Pod", name, each.uid, namespace), UnreadableObject(each.kind, each.name))


def _log(event: Event, now: float) -> None:
    subject = event.subject
    name = f"{subject.namespace}/{subject.name}".lstrip("/")
    write = log.warning if event.reason.warning else log.info
    write(event.reason.words(now), reason=event.reason.code, kind=subject.kind, name=name)
