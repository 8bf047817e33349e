"""The rules of notice, and the signs of use that need no metrics."""

import shlex

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.notebooks import NOTICE_GIVEN, STOP_AFTER, is_exempt
from gpu_autoscale.reclaim.activity import PodActivity
from gpu_autoscale.reclaim.commands import stop_command
from gpu_autoscale.reclaim.decide import LastUse, Measurements, ReclaimRules, is_idle, last_use, next_step
from gpu_autoscale.reclaim.holders import GpuHolder
from gpu_autoscale.reclaim.notebooks import Notebook
from tests.builders import NOW, pod

HOUR = 3600
RULES = ReclaimRules(idle=2 * HOUR, notice=HOUR, max_stops=5)
NOTEBOOK = Notebook(namespace="team", name="ada")
NOTICED = replace(NOTEBOOK, has_notice=True, notice_given=NOW - 3 * HOUR, stop_after=NOW - 2 * HOUR)


@pytest.mark.parametrize(
    ("notebook", "idle_hours", "step"),
    [
        (NOTEBOOK, 1.9, "Nothing"),
        (NOTEBOOK, 2, "GiveNotice"),
        (NOTICED, 5, "Stop"),
        (NOTICED, 1, "Withdraw"),
        (NOTICED, 2.5, "GiveNotice"),  # used since the notice, and idle again
        (replace(NOTICED, exempt=True), 5, "Withdraw"),
        (replace(NOTICED, stopping=True), 5, "Withdraw"),
        (replace(NOTICED, stop_after=NOW + 1), 5, "Wait"),  # it was promised more than this run's --notice
        (replace(NOTICED, notice_given=NOW - 60, stop_after=NOW - 30), 5, "Wait"),  # or less
        (replace(NOTICED, notice_given=NOW - 26 * HOUR), 99, "GiveNotice"),
        (replace(NOTICED, notice_given=0), 5, "GiveNotice"),
        (replace(NOTICED, stop_after=0), 5, "GiveNotice"),
        (replace(NOTICED, notice_given=NOW + HOUR, stop_after=NOW + 2 * HOUR), 5, "GiveNotice"),
    ],
)
def test_the_step_that_is_due(notebook, idle_hours, step):
    assert next_step(notebook, LastUse(NOW - idle_hours * HOUR, None), RULES, NOW) == step


@pytest.mark.parametrize(
    ("annotations", "cpu_unmeasured", "idle"),
    [
        ({"last_activity": NOW - 3 * HOUR, "last_activity_check": NOW - 60}, NOW, True),
        ({"last_activity": NOW - 3 * HOUR, "last_activity_check": NOW - 3 * HOUR}, NOW, False),
        ({"last_activity": NOW - 3 * HOUR, "last_activity_check": NOW - 3 * HOUR}, 0, True),
        ({"last_activity": NOW + HOUR}, 0, False),
        ({}, NOW - HOUR, False),
    ],
)
def test_last_activity_is_believed_only_while_the_culler_keeps_it_up(annotations, cpu_unmeasured, idle):
    running = pod("ada-0", node="gpu", started=NOW - 9 * HOUR)
    holder = GpuHolder(namespace="team", kind="Notebook", name="ada", uid="1", pods=[running])
    activity = {running.key: PodActivity(cpu_unmeasured=cpu_unmeasured)}
    measured = Measurements(since=NOW - 2 * HOUR, now=NOW, activity=activity)
    assert is_idle(last_use(holder, replace(NOTEBOOK, **annotations), measured), RULES, NOW) is idle


def test_any_value_but_true_exempts():
    values = ("false", "False", "no", "", "true")
    assert [is_exempt({"gpu-autoscale.io/reclaim": value}) for value in values] == [True, True, True, True, False]


def test_the_notice_stays_out_of_the_pod_template():
    """The notebook controller copies every annotation whose key lacks this word."""
    assert "notebook" in NOTICE_GIVEN
    assert "notebook" in STOP_AFTER


def test_a_name_stays_one_word_in_a_command_and_an_unknown_kind_gets_none():
    holder = GpuHolder(namespace="team", kind="InferenceService", name="a; reboot", uid="", pods=[])
    assert "inferenceservice/a; reboot" in shlex.split(stop_command(holder, NOW))
    assert stop_command(replace(holder, kind="Widget"), NOW) == ""
