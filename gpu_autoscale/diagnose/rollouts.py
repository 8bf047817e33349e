"""A rolling update that cannot go on: the new pod needs the old pod's GPU, which stays taken until the new is ready."""

import json
import re
from collections import defaultdict
from typing import NamedTuple

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Advice, Answer, act
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.evidence import PodState
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.planner.fit import Fitter, PodRequirements

_NAME = re.compile("[a-z0-9][-.a-z0-9]*")
_NO_SURGE = {"maxSurge": 0, "maxUnavailable": 1}
_OR_ADD = "Each pod is then down while its successor starts. To avoid that, make room for one more GPU node."


class Rollout(NamedTuple):
    """The workload whose revisions replace one another."""

    kind: str
    name: str
    component: str = ""  # of an InferenceService


def deadlock_of(verdict: Verdict, analysis: Analysis) -> tuple[Rollout, Answer] | None:
    """None unless no node is coming for the pod, and it would fit in the place of an older revision's pod."""
    pod, rollout = verdict.pod, _rollout_of(verdict.pod)
    if verdict.node or pod.gates or rollout is None:
        return None
    if not _NAME.fullmatch(rollout.name + rollout.component):
        return None  # whoever made the pod chose its owner's name, which goes into a command for an administrator
    siblings = analysis.once(_by_rollout, lambda: _by_rollout(analysis)).get((pod.namespace, rollout), [])
    old = [each for each in siblings if each.owner != pod.owner and each.created <= pod.created]
    if not old or _is_moving(pod, siblings, analysis) or not _fits_without(pod, old, analysis):
        return None
    message = (
        f"The rollout of {rollout.kind} {rollout.name} is stuck: the GPUs that the new pod needs are held by the old "
        f"revision ({listed((each.name for each in old), most=3)}), which stays until the new pod is ready."
    )
    return rollout, Answer("RolloutDeadlock", message, _advice(rollout, pod.namespace))


def _by_rollout(analysis: Analysis) -> dict[tuple[str, Rollout | None], list[Pod]]:
    found = defaultdict(list)
    for node in analysis.gpu_nodes:
        for pod in analysis.pods_by_node.get(node.name, ()):
            found[pod.namespace, _rollout_of(pod)].append(pod)
    return found


def _rollout_of(pod: Pod) -> Rollout | None:
    owner, labels = pod.owner, pod.labels
    if owner is None:
        return None
    if owner.kind == "ReplicationController" and "deploymentconfig" in labels:
        return Rollout("DeploymentConfig", labels["deploymentconfig"])
    if owner.kind != "ReplicaSet" or "pod-template-hash" not in labels:
        return None
    if service := labels.get("serving.knative.dev/configuration"):
        return Rollout("Service", service)
    if service := labels.get("serving.kserve.io/inferenceservice"):
        return Rollout("InferenceService", service, labels.get("component", "predictor"))
    return Rollout("Deployment", owner.name.rpartition("-")[0])  # it names its ReplicaSets NAME-HASH


def _is_moving(pod: Pod, siblings: list[Pod], analysis: Analysis) -> bool:
    """An old pod that is ending frees its GPUs, and a new pod that becomes ready lets another old one go."""
    states = analysis.evidence.pod_states
    starting = (each for each in siblings if each.owner == pod.owner and not states.get(each.key, PodState()).ready)
    return any(each.deleting for each in siblings) or any(starting)


def _fits_without(pod: Pod, old: list[Pod], analysis: Analysis) -> bool:
    gone = {each.key for each in old}
    remaining = {**analysis.pods_by_node}
    remaining |= {each.node: [p for p in remaining[each.node] if p.key not in gone] for each in old}
    fitter = Fitter(analysis.snapshot, remaining, analysis.is_accelerator)
    requirements = fitter.requirements_of(pod)
    if not isinstance(requirements, PodRequirements):
        return False
    return any(not fitter.check(requirements, fitter.existing_node(analysis.nodes[each.node])) for each in old)


def _advice(rollout: Rollout, namespace: str) -> Advice:
    def patch(spec: object) -> str:
        body = json.dumps({"spec": spec}, separators=(",", ":"))
        return f"{rollout.name} -n {namespace} --type=merge -p '{body}'"

    strategy = {"type": "RollingUpdate", "rollingUpdate": _NO_SURGE}
    if rollout.kind == "Service":
        return act(
            "Knative always starts the new revision first: it has no maxSurge or Recreate. Make room for one more GPU "
            "node, or delete the service and create it again."
        )
    if rollout.kind == "DeploymentConfig":
        # A rollout that has begun keeps the strategy that it began with.
        return act(f"Set spec.strategy.type to Recreate, then cancel the rollout and start it again. {_OR_ADD}")
    if rollout.kind == "InferenceService":  # KServe would undo a change to the Deployment
        return act(
            f"Set maxSurge: 0 and maxUnavailable: 1 in spec.{rollout.component}.deploymentStrategy. {_OR_ADD}",
            f"oc patch inferenceservice {patch({rollout.component: {'deploymentStrategy': strategy}})}",
        )
    return act(
        f"Set maxSurge: 0 and maxUnavailable: 1, or the strategy Recreate, wherever it is defined. {_OR_ADD}",
        f"oc patch deployment {patch({'strategy': strategy})}",
    )
