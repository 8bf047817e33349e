"""Quota errors and stock-outs on each cloud, told from faults that pass."""

import json

import pytest

from gpu_autoscale.codec.machine_api.machines import decode_machine

REFUSALS = [
    ("Quota", "error launching instance: You have requested more vCPU capacity than your current vCPU limit"),
    ("Quota", "error launching instance: Max spot instance count exceeded"),
    (
        "Quota",
        'failed to reconcile machine: Code="OperationNotAllowed" Message="it results in exceeding approved quota"',
    ),
    ("Quota", "Quota exceeded. Metric: NVIDIA_A100_GPUS. Usage: 8. Limit: 8."),
    (
        "Quota",
        "error launching instance: googleapi: Error 403: Quota 'GPUS_ALL_REGIONS' exceeded. Limit: 0.0 globally.",
    ),
    ("Capacity", "error creating EC2 instance: InsufficientInstanceCapacity"),
    ("Capacity", "We currently do not have sufficient p5.48xlarge capacity in the Availability Zone you requested"),
    ("Capacity", "There is no Spot capacity available that matches your request."),
    ("NotOffered", 'failed to reconcile machine: Code="SkuNotAvailable"'),
    ("Capacity", 'Code="SkuNotAvailable" Message="Following SKUs have failed for Capacity Restrictions"'),
    ("Capacity", 'Code="ZonalAllocationFailed" Message="Allocation failed."'),
    ("NotOffered", "AcceleratorType nvidia-tesla-t4 not available in the zone us-east1-b"),
    ("Capacity", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"),
    ("Capacity", "No available BareMetalHost found"),
]
PASSING = [
    "error creating EC2 instance: RequestLimitExceeded: Request limit exceeded.",
    "Throttling: Rate exceeded",
    'StatusCode=429 Code="OperationNotAllowed" Message="too many requests have been received"',
    "googleapi: Error 403: Quota exceeded for quota metric 'Queries' and limit 'Queries per minute', rateLimitExceeded",
    "InternalError: An internal error has occurred",
    "dial tcp: i/o timeout",
]


def error_of(**status):
    return decode_machine(json.dumps({"metadata": {"name": "gpu-x"}, "status": status}).encode()).error


def retrying(message, status="False", reason="MachineCreationFailed", **fields):
    condition = {"type": "MachineCreated", "status": status, "reason": reason, "message": message}
    return error_of(**{"phase": "Provisioning", "providerStatus": {"conditions": [condition]}, **fields})


@pytest.mark.parametrize(("kind", "message"), REFUSALS)
def test_a_refusal_is_an_error_whether_or_not_the_provider_gives_up(kind, message):
    for found in (
        error_of(phase="Failed", errorReason="InvalidConfiguration", errorMessage=message),
        retrying(message),
    ):
        assert (found.kind, found.message) == (kind, message)


@pytest.mark.parametrize("message", PASSING)
def test_a_passing_fault_is_an_error_only_once_the_machine_has_failed(message):
    assert retrying(message) is None
    assert error_of(phase="Failed", errorMessage=message).kind == "Other"


def test_an_old_complaint_is_over_once_the_machine_exists():
    assert retrying("InsufficientInstanceCapacity", phase="Running", nodeRef={"name": "ip-1"}) is None
    assert retrying("InsufficientInstanceCapacity", status="True", reason="MachineCreationSucceeded") is None


def test_a_failure_always_has_words_and_never_too_many():
    assert error_of(phase="Failed").message == "the provider gave no reason"
    message = error_of(phase="Failed", errorMessage="bad\n\timage " * 9000).message
    assert (message[:20], len(message)) == ("bad image bad image ", 400)


PREFIX = 'failed to reconcile machine "cluster-x7k2p-gpu-eastus1-abcde": failed to create vm: ' * 5
RULE = "\n" + "-" * 80 + "\n"
LINK = " See https://aka.ms/" + "a" * 600


@pytest.mark.parametrize(
    ("said", "kind", "cause"),
    [
        (
            f'{PREFIX}PUT https://management.azure.com/x{RULE}ERROR CODE: BadRequest{RULE}{{\n  "error": {{\n'
            f'    "code": "BadRequest",\n    "message": "It cannot boot Hypervisor Generation 1."\n  }}\n}}{RULE}',
            "Other",
            "BadRequest: It cannot boot Hypervisor Generation 1.",
        ),
        (
            f'{PREFIX}Code="DeploymentFailed" Message="See details." Details=[{{"code":"BadImage","message":"Gone."}}]',
            "Other",
            "BadImage: Gone.",
        ),
        (
            f'{PREFIX}Code="OperationNotAllowed" Message="It results in exceeding approved NCAS quota.{LINK}"',
            "Quota",
            "OperationNotAllowed: It results in exceeding approved NCAS quota.",
        ),
        (f"Not authorized. Encoded authorization failure message: {'x' * 900} status 403", "Other", "Not authorized."),
        (f"{PREFIX}{PREFIX}the subnet has no route", "Other", "the subnet has no route"),
        (f"{PREFIX * 12}ZONE_RESOURCE_POOL_EXHAUSTED {PREFIX}", "Capacity", "ZONE_RESOURCE_POOL_EXHAUSTED"),
    ],
    ids=["azure", "azure-details", "azure-quota", "aws-encoded", "at-the-end", "in-the-middle"],
)
def test_a_long_error_is_cut_to_its_cause(said, kind, cause):
    error = error_of(phase="Failed", errorMessage=said)
    assert (error.kind, cause in error.message) == (kind, True)
    assert len(error.message) <= 400
    assert "https://" not in error.message


@pytest.mark.parametrize(
    ("value", "node", "kind"),
    [
        ({"machineType": "g2"}, "", "Capacity"),
        ({"machineType": "g2"}, "n", "Other"),
        ({"instanceType": "g5"}, "", "Other"),
    ],
)
def test_a_vanished_instance_is_a_stock_out_only_where_gcp_never_ran_it(value, node, kind):
    status = {"phase": "Failed", "errorMessage": "can't find created instance", "nodeRef": {"name": node}}
    found = {"metadata": {"name": "gpu-x"}, "spec": {"providerSpec": {"value": value}}, "status": status}
    assert decode_machine(json.dumps(found).encode()).error.kind == kind
