"""The pod of a drill, and whether the pool would add a node for it and give that back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.wording import PLUGIN, sentence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import PRODUCT
from gpu_autoscale.model.nodes import HOSTNAME, ZONE, Node
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.quantities import CPU, MEMORY
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.reasons.pods import NeedsNewNode
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.model.text import format_time
from gpu_autoscale.planner.state.cluster import NodeGroup, PoolState

CHECK_SECONDS = 900  # for the image's pull and the check
Object = dict[str, Any]


class Check(NamedTuple):
    namespace: str
    image: str
    command: Sequence[str]
    user: int


class Drill(NamedTuple):
    pod: Object
    group: NodeGroup
    shape: Shape


def prepare(name: str, check: Check, analysis: Analysis) -> Drill:
    analysis.require_plan()
    pool = None if analysis.implied else analysis.decided.state.pools.get(name)
    if pool is None:
        raise UserError(f"There is no pool {name[:80]}.", "`oc get gpupools` lists them.")
    if not analysis.leader or analysis.leader.name != kinds.SCALER_LEASE:
        raise UserError("No scaler is leading, so no node would be added.", f"Run `{PLUGIN} install --scaler`.")
    if pool.min_nodes or pool.spec.spare_gpus or pool.spec.spare_slots:
        cause = f"Pool {name} has a minimum or spare capacity, so it might not give the node back."
        raise UserError(cause, "Drill it before you set those, or outside its window.")
    refusals = []
    for group in sorted(pool.groups, key=lambda each: (each.hourly_price or 0, each.shape.gpus if each.shape else 0)):
        try:
            return _in_group(group, pool, check, analysis)
        except UserError as error:
            refusals.append(error)
    raise next(iter(refusals), UserError(f"Pool {name} has no node group.", f"See `{PLUGIN} why pool/{name}`."))


def _in_group(group: NodeGroup, pool: PoolState, check: Check, analysis: Analysis) -> Drill:
    if problem := group.advice_only_reason or group.shape_problem:
        raise UserError(sentence(problem.words(analysis.now)), advice_on(problem).text)
    if group.mode is not Mode.SCALE or (group.only_scales_to_zero and group.replicas):
        cure = "Set the pool's spec.mode to Scale." if group.mode is not Mode.SCALE else "Drill it while it is at zero."
        raise UserError(f"Pool {pool.name} would not give the node back.", cure)
    if not (group.shape and group.shape.accelerators):
        raise UserError(f"{group.ref} offers no GPU that a pod can request without a ResourceClaim.")
    manifest = _pod(group, group.shape, pool, check, analysis)
    refused = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    metadata = manifest["metadata"] | {"name": "drill", "creationTimestamp": format_time(analysis.now)}
    pod = kinds.POD.decode(msgspec.json.encode(manifest | {"metadata": metadata, "status": refused}))
    verdict = analysis.with_snapshot(replace(analysis.snapshot, pods=[*analysis.snapshot.pods, pod])).plan.verdicts[
        pod.key
    ]
    if verdict.pool != pool.name and verdict.node:
        cause = f"Pool {verdict.pool} would take the pod, since no label tells its nodes from those of {pool.name}."
        raise UserError(cause, "Give this pool's node groups a node label of their own.")
    if not isinstance(verdict.reason, NeedsNewNode):
        cause = f"The drill's pod would get no node of its own: {verdict.reason.words(analysis.now)}."
        raise UserError(
            cause, "Try again when no node is on its way." if verdict.node else advice_on(verdict.reason).text
        )
    chosen = analysis.decided.state.groups[verdict.node_group]
    return Drill(manifest, chosen, chosen.shape or group.shape)


def _pod(group: NodeGroup, shape: Shape, pool: PoolState, check: Check, analysis: Analysis) -> Object:
    """It keeps off every node that exists, so it takes nobody's GPU and preempts nothing."""
    resource = next(iter(shape.accelerators))
    if not check.command and not resource.startswith("nvidia.com/"):
        raise UserError(f"There is no default check for {resource}.", "Give --image, and a command after `--`.")
    selector = {key: shape.labels[key] for key in ("node.kubernetes.io/instance-type", ZONE) if key in shape.labels}
    labels = {each.key: each.values[0] for each in pool.spec.pod_selector if each.operator == "In"}
    container = {
        "name": "check",
        "image": check.image,
        "command": list(check.command) or ["nvidia-smi"],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {resource: "1", "memory": "1Gi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec: Object = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": CHECK_SECONDS,
        "automountServiceAccountToken": False,
        "nodeSelector": {**selector, **group.spec.template.labels},
        "tolerations": [{"key": each.key, "operator": "Exists", "effect": each.effect} for each in shape.taints],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": check.user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    if hosts := sorted(node.labels.get(HOSTNAME, node.name) for node in analysis.gpu_nodes):
        terms = [{"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": hosts}]}]
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    metadata = {"generateName": "gpu-autoscale-drill-", "namespace": check.namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def differences(shape: Shape, node: Node) -> Iterator[str]:
    """CPU and memory are estimates, so a difference of less than 3% is none."""
    for name in (*shape.accelerators, CPU, MEMORY):
        predicted, real = shape.allocatable.get(name, 0), node.allocatable.get(name, 0)
        if abs(predicted - real) > (0.03 * predicted if name in (CPU, MEMORY) else 0):
            yield f"it has {amount_words(name, real)}, where {amount_words(name, predicted)} was predicted"
    for key in (PRODUCT, ZONE):
        if key in shape.labels and node.labels.get(key) != shape.labels[key]:
            yield f"its {key} is {node.labels.get(key, 'missing')}, where {shape.labels[key]} was predicted"
