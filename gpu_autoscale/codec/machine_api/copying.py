"""A GPU MachineSet, made from a worker's."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from gpu_autoscale.catalog.accelerators import GpuModel, models, vendors
from gpu_autoscale.codec.kinds import MACHINE_API
from gpu_autoscale.codec.machine_api import gpu_rules
from gpu_autoscale.codec.machine_api.gpu_rules import field
from gpu_autoscale.codec.machine_api.machines import SET_LABEL

Object = dict[str, Any]
CLUSTER_LABEL, ROLE_LABEL = "machine.openshift.io/cluster-api-cluster", "machine.openshift.io/cluster-api-machine-role"
# These belong to the worker's own instance type or market.
_NOT_COPIED = """spotMarketOptions marketType capacityReservationId placementGroupName placementGroupPartition
    networkInterfaceType cpuOptions spotVMOptions capacityReservationGroupID availabilitySet gpus preemptible
    provisioningModel metadata"""


class NodeType(NamedTuple):
    instance_type: str
    gpus: int
    model_name: str
    attached: bool = False  # the GPUs are added to an ordinary instance type

    @property
    def model(self) -> GpuModel:
        return models()[self.model_name]


def provider_spec(machine_set: Mapping[str, Any]) -> Object:
    value = field(machine_set, "spec", "template", "spec", "providerSpec", "value")
    return value if isinstance(value, dict) else {}


def machine_label(machine_set: Mapping[str, Any], key: str) -> str:
    return str(field(machine_set, "spec", "template", "metadata", "labels", key) or "")


def gpu_machine_set(
    worker: Object, platform: str, name: str, node: NodeType, *, spot: bool, disk_gib: int, labels: Mapping[str, str]
) -> Object:
    """Built from a list of what to keep, so that no marker, taint or node label of the worker comes along."""
    spec = {key: deepcopy(value) for key, value in provider_spec(worker).items() if key not in _NOT_COPIED.split()}
    {"AWS": _on_aws, "Azure": _on_azure, "GCP": _on_gcp}[platform](spec, node, spot, disk_gib)
    cluster = {CLUSTER_LABEL: machine_label(worker, CLUSTER_LABEL)}
    roles = {ROLE_LABEL: "worker", "machine.openshift.io/cluster-api-machine-type": "worker"}
    machine = {
        "metadata": {"labels": dict(labels)} if labels else {},
        "taints": [{"key": vendors()[node.model.vendor].resource, "effect": "NoSchedule"}],
        "providerSpec": {"value": spec},
    }
    return {
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineSet",
        "metadata": {"name": name, "namespace": MACHINE_API, "labels": dict(cluster)},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {**cluster, SET_LABEL: name}},
            "template": {"metadata": {"labels": {**cluster, **roles, SET_LABEL: name}}, "spec": machine},
        },
    }


def _on_aws(spec: Object, node: NodeType, spot: bool, disk_gib: int) -> None:
    spec["instanceType"] = node.instance_type
    if spot:
        spec["spotMarketOptions"] = {}
    devices = spec["blockDevices"] = spec.get("blockDevices") or []
    root = next((each for each in devices if each.get("ebs") and not each.get("deviceName")), None)
    if root is None:
        devices.insert(0, root := {"ebs": {"volumeType": "gp3", "encrypted": True}})
    root["ebs"]["volumeSize"] = disk_gib


def _on_azure(spec: Object, node: NodeType, spot: bool, disk_gib: int) -> None:
    spec["vmSize"] = node.instance_type
    if spot:
        spec["spotVMOptions"] = {}
    spec["osDisk"] = (spec.get("osDisk") or {}) | {"diskSizeGB": disk_gib}
    spec["osDisk"].pop("diskSettings", None)  # an ephemeral disk has to fit in the size's own
    if gpu_rules.lacks_accelerated_networking(node.model):
        spec["acceleratedNetworking"] = False


def _on_gcp(spec: Object, node: NodeType, spot: bool, disk_gib: int) -> None:
    spec |= {"machineType": node.instance_type, "onHostMaintenance": "Terminate"}
    if node.attached:
        spec["gpus"] = [{"type": node.model.attached_as[0], "count": node.gpus}]
    if spot:  # before 4.21 provisioningModel is ignored, and the machine would be billed at full price
        spec |= {"preemptible": True, "restartPolicy": "Never"}
    disk = gpu_rules.boot_disk(spec)
    disk |= {"sizeGb": disk_gib, "type": gpu_rules.gcp_disk_type(node.instance_type, disk.get("type") or "pd-ssd")}
