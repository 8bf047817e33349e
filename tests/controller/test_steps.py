import pytest

from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.writer import Vetoed
from gpu_autoscale.controller.steps import BUDGET, LONGEST_PAUSE, Applier
from gpu_autoscale.model.actions import MarkMachine
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.reasons.pools import Settling


class Desk:
    """An applier whose writes, failures and time the test can see and set."""

    def __init__(self):
        self.now, self.takes, self.errors, self.tried, self.wakes = 0, 0, {}, [], []
        self.applier = Applier(self, self.wakes.append, lambda: self.now)

    def apply(self, action, guard):
        self.tried.append(action.name)
        self.now += self.takes
        if action.name in self.errors:
            raise self.errors[action.name]

    def run(self, *steps):
        """Each letter is a write, and each word a step."""
        made = self.applier.apply([Step(tuple(MarkMachine(name, True) for name in step)) for step in steps], None, 0)
        return ["".join(action.name for action in step.actions) for step in made]


@pytest.fixture
def desk():
    return Desk()


@pytest.mark.parametrize("error", [ApiError(409, "Conflict."), ApiError(0, "Lost."), Vetoed(Settling("whole"))])
def test_a_failure_ends_its_step_and_no_other(desk, error):
    desk.errors["b"] = error
    assert desk.run("abc", "d") == ["d"]
    assert desk.tried == ["a", "b", "d"]
    assert desk.wakes


def test_an_object_that_keeps_failing_is_tried_ever_more_rarely_up_to_a_cap(desk):
    desk.errors["a"] = ApiError(500, "Broken.")
    for _ in range(2000):
        desk.run("a")
        desk.now += 0.05
    assert 100 / LONGEST_PAUSE < len(desk.tried) < 20


def test_retry_after_is_honoured(desk):
    desk.errors["a"] = ApiError(429, "Busy.", retry_after=30)
    for desk.now in (0, 29, 31):
        desk.run("a")
    assert desk.tried == ["a", "a"]


def test_a_write_that_changes_nothing_is_not_made_in_a_loop(desk):
    assert [desk.run("a") for _ in range(5)] == [["a"], [], [], [], []]


def test_slow_writes_give_way_to_a_new_plan(desk):
    desk.takes = BUDGET + 1
    assert desk.run("ab", "c") == ["ab"]
    assert desk.wakes == [0]
