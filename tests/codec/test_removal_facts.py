"""What the gate needs to know, as the API server writes it."""

import json

import pytest

from gpu_autoscale.codec.cluster_api import groups
from gpu_autoscale.codec.cluster_api import machines as cluster_api
from gpu_autoscale.codec.core.pods import decode_pod
from gpu_autoscale.codec.core.storage import decode_volume_claim
from gpu_autoscale.codec.machine_api.machines import decode_machine
from gpu_autoscale.model.machines import Instance

DAEMON = {"annotations": {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}}
OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": True}]}
APART = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}


def raw(metadata=None, **body):
    return json.dumps({"metadata": {"name": "web-1-data", **(metadata or {})}, **body}).encode()


@pytest.mark.parametrize(
    ("metadata", "spec", "expected"),
    [
        (OWNED, {"nodeName": "a"}, []),
        (OWNED | {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}, {"nodeName": "a"}, ["pinned"]),
        ({}, {"runtimeClassName": "nvidia-cdi"}, ["may_use_gpus_unseen"]),
        ({}, {"initContainers": [{"securityContext": {"privileged": True}}]}, ["may_use_gpus_unseen"]),
        (DAEMON, {}, ["as_daemon"]),
        (DAEMON, {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}, []),
        ({}, {"affinity": APART}, ["prefers_spread"]),
        ({}, {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, ["prefers_spread"]),
    ],
)
def test_a_pod(metadata, spec, expected):
    pod = decode_pod(raw(metadata, spec=spec))
    assert [
        name for name in ("pinned", "may_use_gpus_unseen", "as_daemon", "prefers_spread") if getattr(pod, name)
    ] == expected


@pytest.mark.parametrize(
    ("state", "instance"),
    [
        ("running", ""),
        ("stopped", "stopped"),
        ("Deallocated", "stopped"),
        ("TERMINATED", "stopped"),
        ("terminated", "gone"),
    ],
)
def test_an_instances_state_in_each_providers_spelling(state, instance):
    assert decode_machine(raw({"annotations": {"machine.openshift.io/instance-state": state}})).instance == instance


def test_an_instance_that_is_gone():
    failed = {"phase": "Failed", "errorMessage": "Can't find created instance."}
    unready = {"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": "InstanceTerminated"}]}
    assert (
        decode_machine(raw(status=failed)).instance
        is cluster_api.decode_machine(raw(status=unready)).instance
        is Instance.GONE
    )


@pytest.mark.parametrize(
    ("provider", "platform"), [("Metal3", "BareMetal"), ("OpenStack", "OpenStack"), ("Tinkerbell", "")]
)
def test_a_machine_deployments_platform_is_known_without_its_template(provider, platform):
    spec = {"template": {"spec": {"infrastructureRef": {"kind": f"{provider}MachineTemplate"}}}}
    assert groups.decode_deployment(raw(spec=spec)).template.platform == platform


def test_a_claim():
    of_pod = {"ownerReferences": [{"kind": "Pod", "name": "web-1", "controller": True}]}
    waived = {"annotations": {"gpu-autoscale.io/safe-to-lose": "true"}}
    claims = [decode_volume_claim(raw(each)) for each in (OWNED, of_pod, waived)]
    assert [(each.ephemeral, each.safe_to_lose) for each in claims] == [(False, False), (True, False), (False, True)]
