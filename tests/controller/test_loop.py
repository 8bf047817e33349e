"""The loop with the real planner, and with stand-ins for the cluster on either side of it."""

import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from gpu_autoscale.cluster.errors import ApiError, Halted
from gpu_autoscale.controller import loop as looping
from gpu_autoscale.controller.loop import OUTAGE, Loop
from gpu_autoscale.controller.permit import Permit
from gpu_autoscale.controller.settings import Settings
from gpu_autoscale.controller.steps import Applier
from gpu_autoscale.model.memory import Memory, Scratch
from tests.builders import NOW, pending_pod
from tests.controller.scenes import asleep, resting


class World:
    def __init__(self, **settings):
        self.scene, self.stored, self.written, self.planned_with = asleep(pending_pod()), Memory(), [], []
        self.view = MagicMock(fresh=True, snapshot=self.snapshot, recall=lambda: self.stored)
        self.election, self.writer = SimpleNamespace(leading=True, term=1), MagicMock(apply=self.write)
        clock, trigger = SimpleNamespace(now=lambda: NOW), MagicMock()
        applier = Applier(self.writer, trigger.wake_in)
        parts = (clock, self.view, self.election, trigger, self.writer, applier, MagicMock())
        self.loop = Loop(Settings(**settings), *parts)

    def snapshot(self, policy, memory):
        self.planned_with.append(memory)
        return replace(self.scene, policy=policy, memory=memory)

    def write(self, action, guard):
        guard()
        self.written.append(action.replicas)

    def turn(self):
        stopping = MagicMock()
        stopping.is_set.side_effect = [False, True, True]
        self.loop.run(stopping)
        return self.written


def test_a_waiting_pod_is_bought_for():
    assert World().turn() == [1]


@pytest.mark.parametrize("settings", [{"dry_run": True}, {"max_gpus": 0}])
def test_settings_reach_the_plan(settings):
    world = World(**settings)
    assert world.turn() == []
    assert world.loop.reporter.planned.called


@pytest.mark.parametrize(("part", "flag"), [("view", "fresh"), ("election", "leading")])
def test_nothing_is_planned_on_a_stale_view_or_without_the_lease(part, flag):
    world = World()
    setattr(getattr(world, part), flag, False)
    assert (world.turn(), world.planned_with) == ([], [])
    setattr(getattr(world, part), flag, True)
    assert world.turn() == [1]


def test_a_plan_from_an_earlier_term_is_not_applied():
    world = World()
    permit = Permit(world.election, world.view)
    world.loop.trigger.follow = lambda *_: setattr(world.election, "term", 2)
    with pytest.raises(Halted):
        world.loop.act(permit, threading.Event())
    assert world.written == []


def test_nothing_is_planned_while_a_write_is_in_doubt():
    world = World()
    world.writer.settle.side_effect = ApiError(503, "Away.")
    assert (world.turn(), world.planned_with) == ([], [])


def test_a_new_leader_keeps_to_the_backoff_that_the_last_one_stored():
    world = World()
    world.stored = resting().memory
    assert world.turn() == []
    world.stored = Memory()
    assert world.turn() == []
    world.election.term = 2
    assert world.turn() == [1]


def test_short_waits_start_again_after_an_outage(monkeypatch):
    world = World()
    world.turn()
    world.loop.memory = Memory(scratch=Scratch(marked_since={"whole": NOW}, chosen_sets={"pod": "whole"}))
    world.view.fresh = False
    world.turn()
    later = looping.uptime() + OUTAGE + 1
    monkeypatch.setattr(looping, "uptime", lambda: later)
    world.view.fresh = True
    world.turn()
    assert world.planned_with[-1].scratch == Scratch(chosen_sets={"pod": "whole"})


def test_a_bug_in_a_plan_is_counted_and_the_loop_goes_on():
    world = World()
    world.scene = None
    assert world.turn() == []
    assert world.loop.reporter.metrics.plan_failures.inc.called
    world.scene = asleep(pending_pod())
    assert world.turn() == [1]
