"""Where Cluster API differs from the Machine API: in rollouts, in what counts as a replica, and in launch errors."""

import pytest

from tests.e2e.rig.cluster_api import DELETE_MARK
from tests.e2e.rig.together import over

READY_TIMEOUT = 15  # a healthy machine needs 2 seconds


def start_a_rollout_that_waits(story):
    """The rollout's first new Machine does not join until `stops_before` is cleared."""
    hardware = story.sets["a"]
    hardware.stops_before = "join"
    before = len(story.machines())
    story.api.use_template(hardware, f"{hardware.name}-new")
    story.until("the rollout's extra Machine", lambda: len(story.machines()) == before + 1)
    return hardware


@over("MachineDeployment")
def test_nothing_is_removed_until_a_rollout_is_undone(story):
    busy, idle = story.busy_node(), story.run("short", gpus=4)
    hardware = start_a_rollout_that_waits(story)
    story.finish("short")
    story.until_held("RollingOut")
    story.keeps(idle)
    assert story.replicas() == 2
    story.api.use_template(hardware, hardware.name)
    story.until_machines(1)
    assert story.machines() == {busy}


@over("MachineDeployment")
def test_a_rollout_ends_before_the_way_to_zero(story):
    old = story.busy_node()
    hardware = start_a_rollout_that_waits(story)
    story.finish("job")
    story.until_held("RollingOut")
    story.keeps(old)
    hardware.stops_before = None
    story.until_machines(0)
    assert story.machines_created() == {"a": 2}
    assert not story.events("DeletedDuringBringUp")


@over("NodePool")
def test_a_node_pool_that_is_being_updated_grows_and_does_not_shrink(story):
    first = story.busy_node()
    story.api.set_condition(story.sets["a"].name, "UpdatingVersion", True)
    story.run("second", gpus=4)
    story.finish("job", "second")
    story.until_held("RollingOut")
    story.keeps(first)
    story.api.set_condition(story.sets["a"].name, "UpdatingVersion", False)
    story.until_machines(0)
    assert story.machines_created() == {"a": 2}


@over("MachineDeployment", "NodePool")
def test_a_lingering_machine_delays_the_next_without_a_timeout(story):
    hardware = story.machine_set(lingers=True)
    story.busy_node(readyTimeout=f"{READY_TIMEOUT}s")
    story.finish("job")
    story.until_stages(Deleting=1)
    story.submit("next")
    story.until("a replica for it", lambda: story.replicas() == 1)
    story.stays("it has one replica, which waits", lambda: story.replicas() == 1, READY_TIMEOUT + 3)
    assert story.machines_created() == {"a": 1} and not story.events("BringUpTimedOut")
    hardware.lingers = False
    story.until_running("next")
    assert story.machines_created() == {"a": 2}


@over("MachineDeployment")
def test_a_machine_that_another_deleted_does_not_cost_a_busy_one(story):
    """It counts as a replica and is picked first, so it would use up a decrement. The idle one waits for it."""
    hardware = story.machine_set(lingers=True)
    busy, idle, deleted = story.busy_node(idleTimeout="1h"), story.run("short", gpus=4), story.run("shorter", gpus=4)
    story.finish("short", "shorter")
    story.until_stages(Usable=1, Idle=2)
    story.api.delete_machine(deleted)
    story.edit_pool(idleTimeout="2s")
    story.until_stages(Usable=1, Idle=1, Deleting=1, Requested=1)
    story.keeps(idle)
    hardware.lingers = False
    story.until_machines(1)
    assert story.machines() == {busy}


@over("MachineDeployment")
def test_even_an_empty_mark_on_a_busy_machine_holds_the_idle_one(story):
    busy, idle = story.busy_node(), story.run("short", gpus=4)
    story.api.patch_machine(busy, {"metadata": {"annotations": {DELETE_MARK: ""}}})
    story.finish("short")
    assert busy in story.until_held("AnotherMachineCouldGo")["message"]
    story.keeps(idle)
    story.api.patch_machine(busy, {"metadata": {"annotations": {DELETE_MARK: None}}})
    story.until_machines(1)
    assert story.machines() == {busy}


@over("MachineDeployment", "NodePool")
@pytest.mark.parametrize(("fault", "words"), [("quota", "out of quota"), ("stockout", "out of capacity")])
def test_a_launch_error_moves_on_though_no_machine_fails(story, fault, words):
    story.machine_set("a", faults=[fault])
    story.machine_set("b")
    story.busy_node(readyTimeout="1h")
    story.until_machines(1)
    assert story.machines_created() == {"a": 1, "b": 1}
    assert words in story.until_event("ProviderFailed")


@over("NodePool")
def test_a_launch_error_does_not_shrink_a_node_pool_with_a_busy_node(story):
    story.machine_set("a", faults=[None, "stockout"])
    story.busy_node(readyTimeout="1h")
    story.machine_set("b")
    story.edit_pool(nodePools=[story.api.name_in_pool(each.name) for each in story.sets.values()])
    story.edit_set({"spec": {"replicas": 2}})
    story.run("second", gpus=4)
    story.stays("it is not lowered", lambda: story.replicas("a") == 2)
    story.finish("job", "second")
    story.until_machines(0)
