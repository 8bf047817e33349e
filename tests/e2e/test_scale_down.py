"""Scale-down: which nodes are removed, and which must never be.

A story plays over each kind of node group if it ends in a removal, or undoes one. The many reasons for which a pod
holds its node do not depend on the kind, so most of those play over MachineSets alone.
"""

import time

import pytest

from tests.e2e.rig import objects
from tests.e2e.rig.cloud import SLOW_TO_STOP
from tests.e2e.rig.hardware import BARE_METAL, FOUR_GPUS, GPU, WORKER
from tests.e2e.rig.story import LONGER_THAN_A_REMOVAL
from tests.e2e.rig.together import over

over_every_kind = over("MachineSet", "MachineDeployment", "NodePool")
over_kinds_that_can_pick_a_machine = over("MachineSet", "MachineDeployment")

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
NO_DEVICES_LEFT = (
    "Pod was rejected: Allocate failed due to requested number of devices unavailable for nvidia.com/gpu. "
    "Requested: 1, Available: 0, which is unexpected"
)
UPGRADE_STATE = "machineconfiguration.openshift.io/state"


def two_nodes(story, **pool):
    """A busy one that runs `job`, and one that runs `short`."""
    return story.busy_node(**pool), story.run("short", gpus=4)


def start_cpu_pod(story, kind, annotations=None, room_elsewhere=True, **spec):
    """Start a pod that uses no GPU on the story's only node."""
    if kind == "Pod":
        story.submit("cpu-pod", 0, annotations=annotations, **spec)
    else:
        story.plane.create(objects.workload(kind, "cpu-pod", story.name, story.pod_spec(0, **spec), annotations))
    names = lambda: [pod["metadata"]["name"] for pod in story.pods()]  # noqa: E731
    (name,) = story.until("the CPU pod", lambda: [n for n in names() if "cpu-pod" in n and story.node_of(n)])
    if room_elsewhere:
        story.cloud.create(objects.node(f"{story.name}-plain", WORKER, labels=story.selector))
    return name


def held(story, node, words, reason="HeldByPod"):
    """End the GPU work, and see the node kept and the pool say why and since when."""
    story.finish("job")
    hold = story.until_held(reason)
    assert (hold["node"], words in hold["message"], bool(hold["since"])) == (node, True, True), hold
    story.keeps(node)


@over_kinds_that_can_pick_a_machine
def test_exactly_the_idle_machines_go(story):
    busy, _ = two_nodes(story)
    story.run("shorter", gpus=4)
    story.finish("short", "shorter")
    story.until_machines(1)
    assert story.machines() == {busy}


@over("NodePool")
def test_a_node_pool_shrinks_only_to_zero(story):
    _, idle = two_nodes(story)
    story.finish("short")
    story.until_stages(Usable=1, Idle=1)
    story.keeps(idle)
    story.finish("job")
    story.until_machines(0)
    assert story.machines_created() == {"a": 2}


@over_every_kind
def test_an_idle_node_group_goes_while_another_is_busy(story):
    story.machine_set("a", labels={"example.com/group": "a"})
    story.machine_set("b", labels={"example.com/group": "b"})
    story.pool()
    for name in "ab":
        story.submit(f"on-{name}", nodeSelector=story.selector | {"example.com/group": name})
    busy, _ = story.until_running("on-a"), story.until_running("on-b")
    story.finish("on-b")
    story.until_machines(1)
    assert story.machines() == {busy}


def rejecting_node(story):
    """The one node of the pool's minimum."""
    story.machine_set()
    story.pool(minNodes=1, readyTimeout="1m")
    story.until_stages(Idle=1)
    [node] = story.machines()
    story.cloud.rejecting[node] = NO_DEVICES_LEFT
    return node


@over_kinds_that_can_pick_a_machine
def test_a_node_that_rejects_its_pods_is_tainted_and_replaced(story):
    node = rejecting_node(story)
    story.plane.create(objects.workload("Deployment", "model", story.name, story.pod_spec()))
    story.until("the unhealthy taint", lambda: "gpu-autoscale.io/unhealthy" in story.taints(node))
    assert "GPU pods in a row: Allocate failed" in story.until_event("RejectsGpuPods", node)
    story.until("a replica that runs", lambda: any(pod["status"]["phase"] == "Running" for pod in story.pods()))
    story.until_machines(1)
    assert node not in story.machines() and story.machines_created() == {"a": 2}


def test_pods_that_name_their_node_do_not_condemn_it(story):
    node = rejecting_node(story)
    for number in range(5):
        story.submit(f"forced-{number}", nodeName=node)
    story.until("the rejections", lambda: [pod["status"]["phase"] for pod in story.pods()] == 5 * ["Failed"])
    story.keeps(node)
    assert story.taints(node) == [] and not story.events("RejectsGpuPods")


@over_kinds_that_can_pick_a_machine
def test_a_lingering_machine_gets_one_decrement(story):
    hardware = story.machine_set(lingers=True)
    busy, _ = two_nodes(story)
    story.finish("short")
    story.until_stages(Usable=1, Deleting=1)
    story.stays("one replica", lambda: story.replicas() == 1, 2 * LONGER_THAN_A_REMOVAL)
    hardware.lingers = False
    story.until_machines(1)
    assert story.machines() == {busy}


def test_a_busy_machine_with_an_error_reason_survives(story):
    busy, idle = two_nodes(story)
    story.cloud.hosts[busy].report(errorReason="InvalidConfiguration", errorMessage="a tag could not be updated")
    story.finish("short")
    assert busy in story.until_held("AnotherMachineCouldGo")["message"]
    story.keeps(idle)
    story.cloud.hosts[busy].report(errorReason=None, errorMessage=None)
    story.until_machines(1)
    assert story.machines() == {busy}


@pytest.mark.parametrize("arrival", ["bound", "pending"])
@over_every_kind
def test_late_pod_cancels_the_removal(story, arrival):
    node = story.busy_node()
    with story.half_removed(node):
        assert story.run("late", **({"nodeName": node} if arrival == "bound" else {})) == node
    story.until_event("RemovalCancelled")
    assert story.machines_created() == {"a": 1}


@over_every_kind
def test_a_terminating_gpu_pod_is_work(story):
    story.machine_set()
    story.pool()
    node = story.run("checkpointing", annotations={SLOW_TO_STOP: ""})
    story.plane.delete("Pod", "checkpointing", story.name, grace=600)
    story.keeps(node)
    story.plane.delete("Pod", "checkpointing", story.name)
    story.until_machines(0)


@pytest.mark.parametrize(("kind", "annotations"), [("Deployment", {}), ("Pod", {SAFE_TO_EVICT: "true"})])
@over_every_kind
def test_movable_pod_is_evicted(story, kind, annotations):
    story.busy_node()
    name = start_cpu_pod(story, kind, annotations)
    story.finish("job")
    story.until_machines(0)
    eviction = f"/api/v1/namespaces/{story.name}/pods/{name}/eviction"
    assert any(request["requestURI"] == eviction for request in story.cluster.requests())


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        pytest.param("Pod", {}, "has no controller", id="bare"),
        pytest.param("Job", {}, "belongs to a Job", id="job"),
        pytest.param("StatefulSet", {}, "belongs to a StatefulSet", id="stateful"),
        pytest.param("Deployment", {"volumes": [{"name": "data", "emptyDir": {}}]}, "keeps data", id="local-data"),
        pytest.param("Deployment", {"annotations": {SAFE_TO_EVICT: "false"}}, "safe-to-evict", id="not-safe"),
        pytest.param("Deployment", {"room_elsewhere": False}, "fits on no other node", id="no-room"),
        pytest.param("Deployment", {"tolerations": [{"operator": "Exists"}]}, "tolerates the removal", id="tolerant"),
    ],
)
def test_held_by_pod(story, kind, options, words):
    node = story.busy_node()
    start_cpu_pod(story, kind, **options)
    held(story, node, words)


def test_a_replica_that_can_only_come_back_is_not_evicted(story):
    node = story.busy_node()
    start_cpu_pod(story, "Deployment", nodeName=node)
    held(story, node, "only come back")
    evictions = [request["requestURI"] for request in story.cluster.requests() if "/eviction" in request["requestURI"]]
    assert [uri for uri in evictions if f"/namespaces/{story.name}/" in uri] == []


def test_a_replica_with_visible_devices_is_work(story):
    node = story.busy_node()
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    name = start_cpu_pod(
        story, "Deployment", containers=[{"name": "main", "image": "none", "env": env, "resources": {}}]
    )
    story.finish("job")
    story.keeps(node)
    assert story.node_of(name) == node


@over_every_kind
def test_held_by_a_disruption_budget_until_it_goes(story):
    node = story.busy_node()
    start_cpu_pod(story, "Deployment")
    story.create(
        "PodDisruptionBudget", "all", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "cpu-pod"}}}
    )
    held(story, node, "PodDisruptionBudget all")
    story.plane.delete("PodDisruptionBudget", "all", story.name)
    story.until_machines(0)


def part_filled_nodes(story, kind, **job_spec):
    """`job` runs on one node, and a workload that has agreed to move on another. Returns the two nodes."""
    stays = story.busy_node()
    story.run("filler", gpus=3)
    workload = objects.workload(kind, "movable", story.name, story.pod_spec(), {SAFE_TO_EVICT: "true"})
    workload["spec"] |= job_spec
    story.plane.create(workload)
    (goes,) = story.until("the movable pod", lambda: nodes_of_movable(story))
    story.finish("filler")
    return stays, goes


def nodes_of_movable(story):
    names = [pod["metadata"]["name"] for pod in story.pods()]
    return {story.node_of(name) for name in names if name.startswith("movable")} - {None}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job"])
def test_consolidation_moves_a_pod_that_has_agreed(story, kind):
    stays, goes = part_filled_nodes(story, kind)
    story.cloud.may_be_evicted.add((story.name, "movable"))
    story.edit_pool(consolidateAfter="2s")
    assert goes in story.until_event("EvictedToConsolidate")
    story.until_machines(1)
    assert story.machines() == nodes_of_movable(story) == {stays}
    assert story.machines_created() == {"a": 2}


@over_kinds_that_can_pick_a_machine
def test_consolidation_waits_for_a_budget_and_then_needs_no_other_change(story):
    _, goes = part_filled_nodes(story, "Deployment")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "movable"}}}
    story.create("PodDisruptionBudget", "all", spec=budget)
    story.edit_pool(consolidateAfter="2s")
    story.keeps(goes)
    story.cloud.may_be_evicted.add((story.name, "movable"))
    story.plane.delete("PodDisruptionBudget", "all", story.name)
    story.until_machines(1)


def test_consolidation_leaves_a_job_without_retries(story):
    _, goes = part_filled_nodes(story, "Job", backoffLimit=0)
    story.edit_pool(consolidateAfter="1s")
    story.keeps(goes)


def test_held_by_a_node_local_volume(story):
    node = story.busy_node()
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    access = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    disk = {"local": {"path": "/mnt/nvme"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
    story.create("PersistentVolume", story.name, spec={"capacity": {"storage": "1Gi"}, **access, **disk})
    wanted = {"volumeName": story.name, "resources": {"requests": {"storage": "1Gi"}}}
    story.create("PersistentVolumeClaim", "data", spec=access | wanted)
    start_cpu_pod(story, "Deployment", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    held(story, node, f"{story.name}/data", "HeldByVolume")


@pytest.mark.parametrize(
    ("reason", "annotations", "cordoned"),
    [
        ("Cordoned", {}, True),
        ("ScaleDownDisabled", {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}, False),
    ],
)
def test_held_by_its_owner(story, reason, annotations, cordoned):
    node = story.busy_node()
    story.cloud.patch("Node", node, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}})
    story.finish("job")
    story.until_held(reason)
    story.keeps(node)
    undone = {"metadata": {"annotations": dict.fromkeys(annotations)}, "spec": {"unschedulable": False}}
    story.cloud.patch("Node", node, undone)
    story.until_machines(0)


def test_an_upgrade_stops_the_idle_clock_and_restarts_it(story):
    node = story.busy_node(idleTimeout="4s")

    def upgrade(state, cordoned):
        changes = {"metadata": {"annotations": {UPGRADE_STATE: state}}, "spec": {"unschedulable": cordoned}}
        story.cloud.patch("Node", node, changes)

    upgrade("Working", cordoned=False)
    story.finish("job")
    story.keeps(node)
    upgrade("Working", cordoned=True)
    story.cloud.hosts[node].set_ready(False)
    story.keeps(node)
    story.cloud.hosts[node].set_ready(True)
    ended = time.monotonic()
    upgrade("Done", cordoned=False)
    story.until_fenced(node)
    assert time.monotonic() - ended >= 3  # stored times are whole seconds


@pytest.mark.parametrize("capacity", ["bare-metal", "prepaid"])
def test_scales_down_only_when_told(story, capacity):
    if capacity == "prepaid":
        story.machine_set(instance=FOUR_GPUS, provider={"capacityReservationId": "cr-0123456789abcdef0"})
    else:
        story.machine_set(instance=BARE_METAL)
    node = story.busy_node(node={"allocatable": {"cpu": "40", "memory": "100Gi", GPU: 4}})
    story.finish("job")
    story.until_held("GrowOnly")
    story.keeps(node)
    story.edit_pool(mode="Scale")
    story.until_machines(0)


@pytest.mark.parametrize("change", ["advise", "delete"])
@over_every_kind
def test_fences_and_marks_are_lifted_on(story, change):
    node = story.busy_node()
    with story.half_removed(node):
        story.edit_pool(mode="Advise") if change == "advise" else story.plane.delete("GPUPool", story.name)
    story.keeps(node)
    assert story.taints(node) == []
    if change == "delete":
        for left in (story.api.group(story.sets["a"].name), story.api.machine(node), story.cloud.nodes.get(node)):
            assert not [key for key in left["metadata"].get("annotations", {}) if "gpu-autoscale" in key]


@pytest.mark.parametrize("steer", [True, False])
def test_steering_lets_the_emptier_node_go(story, steer):
    story.machine_set()
    story.pool(idleTimeout="1h", steer=False)
    full = story.run("long", gpus=2, cpu="24")
    empty = story.run("wide", gpus=3)
    story.finish("wide")
    story.until_stages(Usable=1, Idle=1)
    if steer:
        story.edit_pool(steer=True)  # only now, since taints change at most four times in an idleTimeout
        story.until("a steering taint", lambda: len(story.taints(empty)) > len(story.taints(full)))
    assert story.run("short") == (full if steer else empty)  # left alone, the scheduler spreads
    story.plane.delete("GPUPool", story.name)
    story.until("no taint to be left", lambda: not story.taints(empty))


def test_a_node_is_not_steered_while_it_is_upgraded(story):
    _, node = two_nodes(story, idleTimeout="1h", steer=False)
    story.cloud.patch("Node", node, {"metadata": {"annotations": {UPGRADE_STATE: "Working"}}})
    story.finish("short")
    story.until_held("Updating")
    story.edit_pool(steer=True)
    story.stays("it has no taint of ours", lambda: not story.taints(node))
    story.cloud.patch("Node", node, {"metadata": {"annotations": {UPGRADE_STATE: "Done"}}})
    story.until("a steering taint", lambda: story.taints(node))
