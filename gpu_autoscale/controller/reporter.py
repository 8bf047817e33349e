"""Reports a plan through logs, Events, status, metrics and the record."""

from dataclasses import dataclass

from gpu_autoscale.controller.event_recorder import EventRecorder
from gpu_autoscale.controller.metrics import Metrics
from gpu_autoscale.controller.publisher import Publisher
from gpu_autoscale.controller.record_writer import RecordWriter
from gpu_autoscale.controller.summary_publisher import SummaryPublisher
from gpu_autoscale.controller.write_guard import WriteGuard
from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.plan import Plan, Step
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.snapshot import Snapshot


@dataclass
class Reporter:
    recorder: EventRecorder
    publisher: Publisher
    metrics: Metrics
    summary: SummaryPublisher
    record: RecordWriter

    def new_term(self) -> None:
        self.recorder.forget()
        self.publisher.forget()
        self.summary.forget()
        self.metrics.forget()

    def stalled(self, reason: Reason, now: float, guard: WriteGuard) -> None:
        """No plan can be made, so what the last one said is no longer known to be true."""
        self.metrics.forget()
        self.summary.forget()
        self.record.stalled(now, guard)
        self.publisher.publish_stall(reason, now, guard.may_report_stall)

    def done(self, step: Step, plan: Plan, now: float, guard: WriteGuard) -> None:
        self.recorder.done(step, now, guard.may_publish)
        written = {(each.name, each.replicas) for each in step.actions if isinstance(each, WriteNodeGroup)}
        for resize in plan.resizes:
            if (resize.node_group.name, resize.after) in written:
                self.metrics.decided(resize)
                self.publisher.decided(resize, now)

    def planned(self, snapshot: Snapshot, plan: Plan, now: float, guard: WriteGuard) -> None:
        self.publisher.publish(snapshot, plan, now, guard.may_publish)
        self.recorder.planned(snapshot, plan, now, guard.may_publish)
        self.summary.publish(snapshot, plan, now, guard.may_publish)
        self.metrics.planned(snapshot, plan)
        self.record.planned(snapshot, plan, now, guard)
