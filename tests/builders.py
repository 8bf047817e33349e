"""Model objects with sensible defaults, so that a test states only what matters."""

from gpu_autoscale.codec.machine_api.machines import scaling_rules
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import GroupKind, Machine, NodeGroupSpec, ScalingRules, Template
from gpu_autoscale.model.nodes import HOSTNAME, ZONE, Node, Taint
from gpu_autoscale.model.pods import Needs, Pod, Toleration, Unschedulable
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MEMORY, PODS

NOW = 1_800_000_000.0
GPU_TAINT = Taint(GPU, "present")


def pod(name="pod", gpus=1, cpu=1, memory_gib=2, resource=GPU, needs=None, **fields):
    requests = {CPU: int(cpu * 1000), MEMORY: int(memory_gib * GIB), **({resource: gpus} if gpus else {})}
    needs = {"requests": FrozenMap(requests), "tolerations": (Toleration(GPU, "Exists"),), **(needs or {})}
    return Pod(**{"namespace": "team", "name": name, "uid": name, "created": NOW, "needs": Needs(**needs), **fields})


def pending_pod(name="pod", **fields):
    return pod(name, **{"unschedulable": Unschedulable(NOW, "0/1 nodes are available"), **fields})


def node(name="node", gpus=4, cpu=47.5, memory_gib=180, resource=GPU, zone="us-east-1a", labels=None, **fields):
    amounts = {CPU: int(cpu * 1000), MEMORY: int(memory_gib * GIB), DISK: 100 * GIB, PODS: 250}
    amounts |= {resource: gpus} if gpus else {}
    labels = {HOSTNAME: name, ZONE: zone, **(labels or {})}
    defaults = {"uid": name, "capacity": amounts, "allocatable": amounts, "taints": (GPU_TAINT,) if gpus else ()}
    return Node(name=name, labels=labels, **{**defaults, **fields})


def machine_set(name="whole", instance_type="g5.12xlarge", zone="us-east-1a", labels=None, template=None, **fields):
    template = {
        "fingerprint": name,
        "platform": "AWS",
        "instance_type": instance_type,
        "region": zone[:-1],
        "zone": zone,
        "labels": FrozenMap(labels or {}),
        "taints": (GPU_TAINT,),
        **(template or {}),
    }
    rules = scaling_rules(fields.pop("delete_policy", "Random"))
    kind = fields["kind"] = GroupKind(fields.get("kind", "MachineSet"))
    if kind != "MachineSet":
        rules = ScalingRules(
            can_pick_machine=kind != "NodePool",
            deleting_count_as_replicas=True,
            nodeless_go_first=False,
            newcomers_go_first=False,
            delete_policy=rules.delete_policy,
        )
    fields.setdefault("rules", rules)
    return NodeGroupSpec(name=name, uid=name, template=Template(**template), **fields)


def machine(name="node", node_group="whole", **fields):
    return Machine(name=name, node_group=node_group, **{"created": NOW, "template": node_group, **fields})


def pool(name="tuning", node_groups=("whole",), max_nodes=8, **fields):
    return Pool(name=name, node_groups=tuple(node_groups), max_nodes=max_nodes, **fields)
