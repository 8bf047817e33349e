"""A pool's choice of API, and the MachineSets that OpenShift mirrors in two."""

import pytest

from gpu_autoscale.codec.node_group_apis import api_of, as_members
from tests.codec.node_groups.documents import (
    GROUP,
    gpu_pool,
    lists_for,
    machine,
    machine_set,
    snapshot_of,
)
from tests.e2e.rig import objects
from tests.e2e.rig.hardware import FOUR_GPUS
from tests.world import document

MIRRORS = "openshift-cluster-api"


def mirrored(authority, paused_machine=False):
    original = objects.machine_set("gpu", FOUR_GPUS, "us-east-1a", 1) | {"status": {"authoritativeAPI": authority}}
    original["apiVersion"] = "machine.openshift.io/v1beta1"
    paused = {f"{GROUP}/paused": ""}
    return [
        gpu_pool(machineSets=["gpu"]),
        original,
        document(
            "Machine",
            "m",
            objects.MACHINE_API,
            apiVersion=original["apiVersion"],
            metadata={"labels": {objects.SET_LABEL: "gpu"}},
        ),
        machine_set("gpu", owner="", namespace=MIRRORS, annotations={} if authority == "ClusterAPI" else paused),
        machine("m", "gpu", group="", namespace=MIRRORS, annotations=paused if paused_machine else {}),
    ]


@pytest.mark.parametrize(
    ("authority", "written", "namespace", "paused"),
    [
        ("MachineAPI", "machinesets.machine.openshift.io", objects.MACHINE_API, False),
        ("Migrating", "machinesets.machine.openshift.io", objects.MACHINE_API, True),
        ("ClusterAPI", f"machinesets.{GROUP}", MIRRORS, False),
    ],
)
def test_a_mirrored_machine_set_counts_once_and_is_written_where_it_is_authoritative(
    authority, written, namespace, paused
):
    snapshot = snapshot_of(*mirrored(authority))
    [group], [member] = snapshot.node_groups, snapshot.machines
    api = api_of(group)
    assert (group.name, member.node_group, group.paused, group.rolling_out) == ("gpu", "gpu", paused, False)
    assert (api.group_kind.resource, api.locate(group.name)) == (written, (namespace, "gpu"))
    assert api.locate(member.name) == (namespace, "m")
    assert any(listed[1] == MIRRORS for listed in lists_for(*mirrored(authority))) is (authority == "ClusterAPI")


def test_a_handed_over_sets_live_machines_get_its_name():
    documents = mirrored("ClusterAPI")
    [group], live = snapshot_of(*documents).node_groups, snapshot_of(documents[-1]).machines
    assert [each.node_group for each in as_members(group, live)] == ["gpu"]


def test_no_scale_down_while_a_machine_still_belongs_to_the_machine_api():
    assert snapshot_of(*mirrored("ClusterAPI", paused_machine=True)).node_groups[0].rolling_out


@pytest.mark.parametrize(
    ("spec", "said", "claimed"),
    [
        ({}, "exactly one", ()),
        ({"machineSets": ["a"], "nodePools": ["n/b"]}, "exactly one", ("a",)),
        ({"machineDeployments": ["n/a", "b"]}, "namespace/name", ("n/a",)),
        ({"nodePools": ["../a/b"]}, "namespace/name", ()),
    ],
)
def test_a_pool_names_one_kind_of_node_group(spec, said, claimed):
    [pool] = snapshot_of(gpu_pool(**spec)).pools
    assert (said in pool.invalid, pool.node_groups) == (True, claimed)
