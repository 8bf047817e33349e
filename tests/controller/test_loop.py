"""The loop with the real planner, and with stand-ins for the cluster on either side of it."""

import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from gpu_autoscale.cluster.errors import ApiError, WriteNotAllowed
from gpu_autoscale.controller.loop import Loop
from gpu_autoscale.controller.outages import Outages
from gpu_autoscale.controller.settings import Settings
from gpu_autoscale.controller.steps import Applier
from gpu_autoscale.controller.write_guard import WriteGuard
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import Memory, Scratch
from tests.builders import NOW, machine, machine_set, pending_pod
from tests.controller.snapshots import at_zero, in_backoff


class LoopHarness:
    def __init__(self, **settings):
        self.cluster, self.stored, self.written, self.planned_with = at_zero(pending_pod()), Memory(), [], []
        self.cache = MagicMock(fresh=True, snapshot=self.snapshot, load_memory=lambda: self.stored)
        self.now, self.cache.stale_reason = NOW, lambda: "" if self.cache.fresh else "Away."
        self.election, self.writer = SimpleNamespace(leading=True, term=1), MagicMock(apply=self.write)
        clock, trigger = SimpleNamespace(now=lambda: self.now), MagicMock()
        applier = Applier(self.writer, trigger.wake_in)
        parts = (clock, self.cache, self.election, trigger, self.writer, applier, MagicMock())
        self.loop = Loop(Settings(**settings), *parts, outages=Outages(clock.now))

    def snapshot(self, policy, memory):
        self.planned_with.append(memory)
        return replace(self.cluster, policy=policy, memory=memory)

    def write(self, action, guard):
        guard()
        self.written.append(getattr(action, "replicas", None))

    def turn(self):
        stopping = MagicMock()
        stopping.is_set.side_effect = [False, True, True]
        self.loop.run(stopping)
        return self.written

    def pass_time(self, seconds, fresh):
        self.cache.fresh = fresh
        self.turn()
        self.now += seconds
        self.turn()


def test_a_pending_pod_triggers_a_scale_up():
    assert LoopHarness().turn() == [1]


@pytest.mark.parametrize("settings", [{"dry_run": True}, {"max_gpus": 0}])
def test_settings_reach_the_plan(settings):
    harness = LoopHarness(**settings)
    assert harness.turn() == []
    assert harness.loop.reporter.planned.called


@pytest.mark.parametrize(("part", "flag"), [("cache", "fresh"), ("election", "leading")])
def test_nothing_is_planned_on_a_stale_view_or_without_the_lease(part, flag):
    harness = LoopHarness()
    setattr(getattr(harness, part), flag, False)
    assert (harness.turn(), harness.planned_with) == ([], [])
    setattr(getattr(harness, part), flag, True)
    assert harness.turn() == [1]


def test_a_plan_from_an_earlier_term_is_not_applied():
    harness = LoopHarness()
    guard = WriteGuard(harness.election, harness.cache)
    harness.loop.trigger.follow = lambda *_: setattr(harness.election, "term", 2)
    with pytest.raises(WriteNotAllowed):
        harness.loop.act(guard, threading.Event())
    assert harness.written == []


def test_nothing_is_planned_while_a_write_is_unconfirmed():
    harness = LoopHarness()
    harness.writer.resolve_unconfirmed.side_effect = ApiError(503, "Away.")
    assert (harness.turn(), harness.planned_with) == ([], [])


def test_a_new_leader_keeps_to_the_backoff_that_the_last_one_stored():
    harness = LoopHarness()
    harness.stored = in_backoff().memory
    assert harness.turn() == []
    harness.stored = Memory()
    assert harness.turn() == []
    harness.election.term = 2
    assert harness.turn() == [1]


@pytest.mark.parametrize(("outage", "stage"), [(0, Stage.FAILED), (600, Stage.PROVISIONING)])
def test_an_outage_does_not_count_against_a_machine_that_is_coming_up(outage, stage):
    harness = LoopHarness()
    harness.cluster = replace(
        at_zero(pending_pod(), ready_timeout=300), node_groups=[machine_set(replicas=1)], machines=[machine()]
    )
    harness.turn()
    harness.pass_time(outage, fresh=False)
    harness.pass_time(700 - outage, fresh=True)
    assert harness.loop.memory.groups["whole"].machines["node"].stage is stage
    harness.pass_time(250, fresh=True)
    assert harness.loop.memory.groups["whole"].machines["node"].stage is Stage.FAILED


def test_short_waits_start_again_after_an_outage():
    harness = LoopHarness()
    harness.turn()
    harness.loop.memory = Memory(scratch=Scratch(marked_since={"whole": NOW}, chosen_groups={"pod": "whole"}))
    harness.pass_time(10, fresh=False)
    harness.pass_time(0, fresh=True)
    assert harness.planned_with[1].scratch == Scratch(chosen_groups={"pod": "whole"})


def test_a_bug_in_a_plan_is_counted_and_the_loop_goes_on():
    harness = LoopHarness()
    harness.cluster = None
    assert harness.turn() == []
    assert harness.loop.reporter.metrics.plan_failures.inc.called
    harness.cluster = at_zero(pending_pod())
    assert harness.turn() == [1]
