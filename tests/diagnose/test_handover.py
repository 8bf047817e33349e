"""Copied MachineSets and Hive: no advice may harm another MachineSet, or ask for what cannot be done."""

import pytest
import yaml

from gpu_autoscale.codec.machine_api.machines import AUTOSCALER_ANNOTATIONS
from tests.e2e.rig.hardware import WORKER

COPIED = dict(zip(AUTOSCALER_ANNOTATIONS, ("openshift-machine-api/workers-limits", "3", "6"), strict=True))
HIVE = {"labels": {"hive.openshift.io/machine-pool": "gpus", "hive.openshift.io/managed": "true"}}
UPSTREAM = "capacity.cluster-autoscaler.kubernetes.io/"
COMMANDS = (("why", "tune", "-n", "team"), ("doctor",), ("init",), ("init", "--stock"), ("status",), ("plan",))


def all_that_is_said(world):
    return "".join(result.out + result.err for result in (world.run(*command) for command in COMMANDS))


@pytest.fixture
def copied(fixed):
    fixed.machine_set("workers", WORKER, metadata={"annotations": COPIED})
    fixed.autoscaler("workers", 3, 6)
    fixed.machine_set(metadata={"annotations": COPIED})
    fixed.pod("tune")
    return fixed


@pytest.mark.parametrize("pool", [None, {}, {"mode": "Advise"}])
@pytest.mark.parametrize("may_list", [True, False])
def test_the_workers_machine_autoscaler_is_never_offered_for_deletion_or_reuse(copied, pool, may_list):
    if pool is not None:
        copied.pool(**pool)
    if not may_list:
        copied.objects.remove(copied.find("MachineAutoscaler", "workers-limits"))
        copied.forbidden.append("machineautoscalers.autoscaling.openshift.io")
    said = all_that_is_said(copied)
    assert "workers-limits" not in said
    assert "oc delete" not in said
    [command] = copied.findings()["CopiedAutoscalerAnnotations"]["commands"]
    assert command.split()[2:] == [
        "machinesets.machine.openshift.io/whole",
        "-n",
        "openshift-machine-api",
        *(f"{key}-" for key in AUTOSCALER_ANNOTATIONS),
    ]


def test_copied_annotations_still_mean_advice_only(copied):
    copied.pool()
    assert [each["adviceOnly"] for each in copied.ask("plan")["actions"]] != [False]
    assert "copied from MachineSet workers" in copied.ask("why", "tune", "-n", "team")["message"]


def test_init_does_not_take_the_workers_limits(copied):
    [pool] = yaml.safe_load_all(copied.run("init").out)
    assert (pool["spec"]["minNodes"], pool["spec"]["maxNodes"]) == (0, 2)
    _, autoscaler = yaml.safe_load_all(copied.run("init", "--stock").out)
    assert (autoscaler["metadata"]["name"], autoscaler["spec"]["minReplicas"]) == ("whole", 0)


def test_a_copy_with_its_own_machine_autoscaler_needs_both_steps(copied):
    copied.pool()
    copied.autoscaler("whole")
    commands = copied.ask("why", "tune", "-n", "team")["commands"]
    assert [command.split()[1:4:2] for command in commands] == [["delete", "whole-limits"], ["annotate", "-n"]]


def test_size_annotations_written_by_hand_are_the_sets_own(fixed):
    fixed.machine_set(metadata={"annotations": dict(zip(AUTOSCALER_ANNOTATIONS[1:], "15", strict=True))})
    text = fixed.run("init").out
    assert [yaml.safe_load(text)["spec"][field] for field in ("minNodes", "maxNodes")] == [1, 5]
    assert "oc annotate" in text
    assert "CopiedAutoscalerAnnotations" not in fixed.findings()


@pytest.mark.parametrize(
    ("annotations", "stale"),
    [
        ({f"{UPSTREAM}cpu": "4", f"{UPSTREAM}gpu-count": "0"}, f"{UPSTREAM}cpu-"),
        ({f"{UPSTREAM}cpu": "48", f"{UPSTREAM}gpu-count": "0"}, f"{UPSTREAM}gpu-count-"),
        ({"machine.openshift.io/vCPU": "4", "machine.openshift.io/GPU": "0"}, "machine.openshift.io/vCPU-"),
        ({f"{UPSTREAM}cpu": "48", f"{UPSTREAM}gpu-count": "4"}, None),
    ],
)
def test_stale_capacity_annotations(fixed, annotations, stale):
    fixed.machine_set(metadata={"annotations": annotations})
    finding = fixed.findings().get("StaleCapacityAnnotations")
    assert (finding and finding["commands"][0].split()[5]) == stale


@pytest.mark.parametrize("pool", [None, {}, {"mode": "Advise"}])
@pytest.mark.parametrize("autoscaled", [False, True])
def test_under_hive_all_advice_is_about_the_machine_pool(fixed, pool, autoscaled):
    fixed.machine_set(metadata=HIVE, taints=())
    fixed.pod("tune")
    if pool is not None:
        fixed.pool(**pool)
    if autoscaled:
        fixed.autoscaler()
    said = all_that_is_said(fixed)
    assert "MachinePool gpus" in said
    for harmful in ("replicasExempt", "oc scale", "oc delete", "oc patch", "oc annotate", "spec.template"):
        assert harmful not in said


def test_a_pool_that_claims_an_exemption_from_hive_scales_with_a_warning(fixed):
    fixed.machine_set(metadata=HIVE)
    fixed.pool(replicasExempt=True)
    fixed.pod("tune")
    assert fixed.ask("why", "tune", "-n", "team")["reason"] == "NeedsNewNode"
    assert fixed.findings()["HiveHasNoExemption"]["severity"] == "warning"


def test_with_no_pools_the_autoscaled_machine_set_is_preferred_to_its_unused_spot_twin(fixed):
    fixed.machine_set("cheap", provider={"spotMarketOptions": {}})
    fixed.machine_set()
    autoscaler = fixed.autoscaler()
    fixed.pod("tune")
    assert fixed.ask("why", "tune", "-n", "team")["next"].startswith("Leave it to MachineAutoscaler whole-limits")
    autoscaler["spec"]["maxReplicas"] = 0
    answer = fixed.ask("why", "tune", "-n", "team")
    assert answer["message"] == "It needs a new node from MachineSet cheap."
    assert answer["next"].endswith("Nothing scales this MachineSet.")
