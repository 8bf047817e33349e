"""The loop: wait for a reason, take a snapshot, plan, apply, tell."""

import threading
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from gpu_autoscale.cluster.clock import Clock, uptime
from gpu_autoscale.cluster.errors import ApiError, Halted
from gpu_autoscale.cluster.lease import Election
from gpu_autoscale.cluster.view import View
from gpu_autoscale.cluster.writer import Writer
from gpu_autoscale.controller.permit import Permit
from gpu_autoscale.controller.reporter import Reporter
from gpu_autoscale.controller.settings import Settings
from gpu_autoscale.controller.steps import Applier
from gpu_autoscale.controller.trigger import Trigger
from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.planner.plan import plan

HEARTBEAT, OUTAGE = 1.0, 3.0
AFTER_HALT, AFTER_ERROR, AFTER_BUG = 0.2, 1.0, 5.0

log = structlog.get_logger()


@dataclass
class Loop:
    settings: Settings
    clock: Clock
    view: View
    election: Election
    trigger: Trigger
    writer: Writer
    applier: Applier
    reporter: Reporter
    memory: Memory = field(default_factory=Memory)
    term: int = 0  # the one in which memory was restored
    halted_at: float = 0
    alive_at: float = field(default_factory=uptime)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.alive_at = uptime()
            self.reporter.view_is(self.view.trouble())
            if not self.trigger.wait(HEARTBEAT):
                continue
            try:
                self.act(Permit(self.election, self.view), stopping)
            except Halted:
                self.halted_at = self.halted_at or uptime()
                self.trigger.wake_in(AFTER_HALT if self.election.leading else HEARTBEAT)
            except ApiError as error:
                log.warning("cannot plan yet", error=str(error))
                self.trigger.wake_in(max(AFTER_ERROR, error.retry_after))
            except Exception:
                log.exception("the plan failed; this is a bug in gpu-autoscale")
                self.reporter.metrics.plan_failures.inc()
                self.trigger.wake_in(AFTER_BUG)

    def act(self, permit: Permit, stopping: threading.Event) -> None:
        permit.check()
        if self.term != permit.term:
            self.memory, self.term = self.view.recall(), permit.term
            self.reporter.new_term()
        elif self.halted_at and uptime() - self.halted_at > OUTAGE:
            self.memory = _with_short_waits_restarted(self.memory)
        self.halted_at = 0
        self.writer.settle()

        with self.reporter.metrics.plan_seconds.time():
            snapshot, now = self.view.snapshot(self.settings.policy, self.memory), self.clock.now()
            decided = plan(snapshot, now)
        self.memory = decided.memory
        self.trigger.follow(snapshot, decided, self.clock.now())

        try:
            for step in self.applier.apply(() if self.settings.dry_run else decided.steps, permit.check, now):
                self.reporter.done(step, decided, now, permit)
                self.trigger.poke()
                if stopping.is_set():
                    break
        finally:
            self.reporter.planned(snapshot, decided, now, permit)


def _with_short_waits_restarted(memory: Memory) -> Memory:
    """They give the scheduler and the MachineSet controller time to act, and an outage stops those two as well."""
    return replace(memory, scratch=replace(memory.scratch, unbound_since=EMPTY, marked_since=EMPTY))
