import json

import pytest

from gpu_autoscale.codec.core.nodes import decode_node
from gpu_autoscale.codec.core.pods import decode_pod
from gpu_autoscale.model.health import FailureCause, NodeCondition
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.text import format_time
from tests.builders import NOW

REJECTED, GPU = "UnexpectedAdmissionError", "nvidia.com/gpu"
ALLOCATE = "Pod was rejected: Allocate failed due to {}, which is unexpected"
GPU_LOST = ALLOCATE.format("device plugin GetPreferredAllocation rpc failed with err: nvml: GPU is lost")
NONE_HEALTHY = ALLOCATE.format(f"no healthy devices present; cannot allocate unhealthy devices {GPU}")
TOO_FEW = ALLOCATE.format(f"requested number of devices unavailable for {GPU}. Requested: 1, Available: 0")
TWO_SHARES = ALLOCATE.format("rpc error: invalid request: maximum request size for shared resources is 1; found 2")
CREATED_ON_A_NODE = {"managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}


def failure(reason, message, metadata=None, **status):
    status = {"phase": "Failed", "reason": reason, "message": message, "startTime": format_time(NOW), **status}
    return decode_pod(json.dumps({"metadata": metadata or {}, "status": status}).encode()).failure


def node(*conditions, taints=(), **metadata):
    status = {"conditions": [{"type": kind, "status": value} for kind, value in conditions]}
    found = {"metadata": {"name": "node", **metadata}, "spec": {"taints": taints}, "status": status}
    return decode_node(json.dumps(found).encode())


@pytest.mark.parametrize(
    ("reason", "message", "cause", "resource"),
    [
        (REJECTED, GPU_LOST, FailureCause.DEVICE_ERROR, ""),
        (REJECTED, NONE_HEALTHY, FailureCause.DEVICE_ERROR, GPU),
        (
            REJECTED,
            ALLOCATE.format("cannot allocate unregistered device rdma/hca"),
            FailureCause.DEVICE_ERROR,
            "rdma/hca",
        ),
        (REJECTED, TOO_FEW, FailureCause.DEVICES_SHORT, GPU),
        (REJECTED, TWO_SHARES, FailureCause.OTHER, ""),
        (REJECTED, ALLOCATE.format("not enough cpus available to satisfy request"), FailureCause.OTHER, ""),
        (REJECTED, "", FailureCause.OTHER, ""),
        (f"OutOf{GPU}", "Pod was rejected: Node didn't have enough resource", FailureCause.OTHER, ""),
        ("TopologyAffinityError", "Resources cannot be allocated with Topology locality", FailureCause.OTHER, ""),
        (
            "Evicted",
            "The node was low on resource: ephemeral-storage. ",
            FailureCause.NODE_PRESSURE,
            "ephemeral-storage",
        ),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ", FailureCause.OTHER, ""),
        ("Evicted", 'Usage of EmptyDir volume "shm" exceeds the limit "1Gi". ', FailureCause.OTHER, ""),
    ],
)
def test_the_kubelets_words(reason, message, cause, resource):
    found = failure(reason, message)
    assert (found.cause, found.resource, found.at) == (cause, resource, NOW)


@pytest.mark.parametrize("reason", ["", "DeadlineExceeded"])
def test_a_pod_that_ran_and_failed_by_itself_has_no_kubelet_failure(reason):
    assert failure(reason, "") is None


@pytest.mark.parametrize(("message", "counts"), [(TOO_FEW, False), (NONE_HEALTHY, False), (GPU_LOST, True)])
def test_a_pod_that_skipped_the_scheduler_proves_no_shortage(message, counts):
    assert (failure(REJECTED, message, CREATED_ON_A_NODE).cause is not FailureCause.OTHER) == counts


def test_an_eviction_is_dated_by_its_condition_and_not_by_the_pods_start():
    conditions = [{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": format_time(NOW + 7200)}]
    assert failure("Evicted", "The node was low on resource: memory. ", conditions=conditions).at == NOW + 7200


@pytest.mark.parametrize(
    ("condition", "faulty_when"),
    [
        ("GpuMemWatch", "True"),
        ("GpuNvswitchFatalWatch", "True"),
        ("SysLogsXIDError", "True"),
        ("SysLogsGPUFallenOff", "True"),
        ("NVSwitchDown", "True"),
        ("GPUMissing", "True"),
        ("NVLinkStatusInactive", "True"),
        ("AcceleratedHardwareReady", "False"),
        ("GpuDcgmConnectivityFailure", None),
        ("GpuCpusetWatch", None),
        ("NVSwitchNonFatalError", None),
        ("GPUClockThrottling", None),
        ("KernelDeadlock", None),
        ("Ready", None),
    ],
)
def test_which_conditions_are_gpu_faults(condition, faulty_when):
    for status in ("True", "False", "Unknown"):
        assert node((condition, status)).gpu_fault == (NodeCondition(condition) if status == faulty_when else None)


def test_pressure_is_read_from_the_condition_or_its_taint():
    assert node(("DiskPressure", "False")).pressure is None
    assert node(("MemoryPressure", "True")).pressure.type == "MemoryPressure"
    assert node(taints=[{"key": "node.kubernetes.io/pid-pressure"}]).pressure.type == "PIDPressure"


@pytest.mark.parametrize(
    ("fields", "by"),
    [
        ({"labels": {"dgxc.nvidia.com/nvsentinel-state": "draining"}}, "NVSentinel"),
        ({"annotations": {"quarantineHealthEvent": "[]"}}, "NVSentinel"),
        ({"taints": [{"key": "nvidia.com/gpu-xid-error"}]}, "the taint nvidia.com/gpu-xid-error"),
        ({"taints": [{"key": "medik8s.io/drain"}]}, "the taint medik8s.io/drain"),
        ({"taints": [{"key": "nvidia.com/gpu-error", "effect": "PreferNoSchedule"}]}, ""),
        ({"taints": [{"key": GPU}, {"key": "gpu-autoscale.io/unhealthy"}, {"key": "gpu-fault-tolerant"}]}, ""),
    ],
)
def test_who_has_taken_a_node_out_of_service(fields, by):
    assert node(**fields).taken_out_by == by


def test_which_taints_report_a_nodes_state():
    state = ["node.kubernetes.io/disk-pressure", "ToBeDeletedByClusterAutoscaler", "gpu.health/memory-error"]
    others = [GPU, "dedicated", "team/fault-tolerant", "kubernetes.azure.com/scalesetpriority"]
    assert [key for key in state + others if Taint(key).reports_node_state] == state
