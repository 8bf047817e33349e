"""What `status` says of money and of holders, and how it keeps units and long reasons apart."""

import pytest

from gpu_autoscale.codec.ours.state import State, encode_state
from gpu_autoscale.model.memory import Spend
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.text import format_time
from gpu_autoscale.planner.state.costs import next_month_start
from tests.builders import NOW
from tests.e2e.rig.hardware import EIGHT_A100S, MIG_CONFIG

SLICE = "nvidia.com/mig-1g.5gb"
HOURS_LEFT = (next_month_start(NOW) - NOW) / 3600


def record(world, spend=None, **caps):
    state = world.add(encode_state(State(policy=Policy(**caps), spend=spend or Spend())))
    state["metadata"]["namespace"] = "gpu-autoscale"


def lines(world):
    return [" ".join(line.split()) for line in world.run("status").out.splitlines()]


def test_spend_is_shown_against_the_cap_with_where_the_month_ends(world):
    world.find("GPUPool", "tuning")["spec"]["hourlyPrice"] = 5
    world.node("a")
    world.node("b")
    record(world, Spend(amount=980, hourly=10, at=NOW - 7200), max_monthly_cost=1500)
    month_end, reached = 1000 + 10 * HOURS_LEFT, format_time(NOW + 50 * 3600)
    assert world.ask("status")["spend"] == {
        "hourly": 10,
        "hourlyCap": None,
        "thisMonth": 1000,
        "monthEnd": month_end,
        "monthlyCap": 1500,
        "capReachedAt": reached,
        "unpricedNodes": [],
    }
    assert (
        f"Spend: 1,000.00 of 1,500.00 this month; 10.00 an hour. At this rate the month ends at {month_end:,.2f}, "
        f"and scale-ups stop by {reached}."
    ) in lines(world)


def test_spend_that_no_scaler_has_recorded_is_unknown_and_not_zero(world):
    assert world.ask("status")["spend"] is None
    world.find("GPUPool", "tuning")["spec"]["hourlyPrice"] = 5
    world.node("a")
    spend = world.ask("status")["spend"]
    assert (spend["hourly"], spend["thisMonth"], spend["monthEnd"]) == (5, None, None)


@pytest.mark.parametrize("cap", ["max_hourly_cost", "max_monthly_cost"])
def test_a_node_with_no_price_under_a_cap_on_money_is_a_warning(world, cap):
    world.node("in-the-pool")
    world.node("fixed", None)
    assert world.ask("status")["warnings"] == []
    record(world, **{cap: 100})
    in_pool, outside = world.ask("status")["warnings"]
    assert "in-the-pool" in in_pool and "pool tuning has spec.hourlyPrice" in in_pool
    assert "in no pool, and so with no price: fixed" in outside
    assert f"! {in_pool}" in lines(world)
    assert world.findings()["UnpricedNodes"]["severity"] == "warning"


def test_holders_are_listed_by_pool_and_slices_are_not_added_to_whole_gpus(world):
    world.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"})
    world.pool("serving", ["mig"])
    world.node("whole")
    world.node("sliced", "mig", instance=EIGHT_A100S, offers={SLICE: "56"})
    world.pod("small", 1, "whole", "speech")
    world.pod("large", 2, "whole", "vision")
    world.pod("endpoint", 5, "sliced", "speech", resource=SLICE)
    status = world.ask("status")
    assert {unit: (each["used"], each["free"]) for unit, each in status["byUnit"].items()} == {
        "GPU": (3, 1),
        "slice": (5, 51),
    }
    assert status["gpus"] == status["byUnit"]["GPU"]
    assert status["pools"][0]["gpus"] == status["byUnit"]["slice"]
    assert {
        "GPUs: 3 used, 1 free, 0 on their way; 0 pending.",
        "Slices: 5 used, 51 free, 0 on their way; 0 pending.",
        "serving speech (5 slices)",
        "tuning vision (2 GPUs) and speech (1 GPU)",
    } <= set(lines(world))


@pytest.mark.parametrize(
    ("labels", "offers", "expected"),
    [
        ({"nvidia.com/gpu.product": "NVIDIA-A30-MIG-1g.6gb"}, {"nvidia.com/gpu": "4"}, {"slice": (1, 4)}),
        ({"nvidia.com/gpu.replicas": "4"}, {"nvidia.com/gpu": "16"}, {"share": (1, 16)}),
        ({}, {"nvidia.com/gpu": "2", SLICE: "14"}, {"GPU": (1, 2), "slice": (0, 14)}),
    ],
)
def test_a_nodes_labels_say_what_its_nvidia_com_gpu_is(fixed, labels, offers, expected):
    fixed.node("a", None, labels=labels, offers=offers)
    fixed.pod("job", 1, "a")
    [machine] = fixed.ask("status")["machines"]
    assert {unit: (each["used"], each["total"]) for unit, each in machine["byUnit"].items()} == expected


def test_a_long_reason_is_given_once_under_the_table(world):
    for name in ("first", "second"):
        world.pod(name, nodeSelector={"example.com/a-label-that-no-node-has": "whatever-its-value-may-be"})
    shown = lines(world)
    assert [line for line in shown if line.startswith("team/")] == [
        "team/first 1 5 min see [1]",
        "team/second 1 5 min see [1]",
    ]
    assert [line[:24] for line in shown if "a-label-that-no-node-has" in line] == ["[1] no pool can take it "]
