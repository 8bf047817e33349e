"""From what someone typed after `why` to the object that they mean, and the answer about it."""

import difflib
from collections.abc import Iterable

from gpu_autoscale.codec.workloads.kinds import workload_kind_named
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE, Analysis
from gpu_autoscale.diagnose.answer import Answer
from gpu_autoscale.diagnose.kueue import waiting
from gpu_autoscale.diagnose.why.nodes import why_node
from gpu_autoscale.diagnose.why.owners import Ownership
from gpu_autoscale.diagnose.why.pods import why_pod
from gpu_autoscale.diagnose.why.pools import why_pool
from gpu_autoscale.diagnose.why.workloads import why_workload
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import NODE_GROUP_KINDS
from gpu_autoscale.model.pods import Owner

NODE, POOL = "Node", "GPUPool"
_CLUSTER_SCOPED = {"no": NODE, "node": NODE, "machine": NODE, "pool": POOL, "gpupool": POOL}
_CLUSTER_SCOPED |= {kind.lower(): POOL for kind in NODE_GROUP_KINDS}  # a node group is explained by its pool
_USAGE = "Give POD, KIND/NAME such as job/tune, node/NAME or pool/NAME, and use -n for a namespace."


class Explanation(Frozen, frozen=True, kw_only=True, rename="camel"):
    kind: str
    namespace: str
    name: str
    reason: str
    message: str
    evidence: tuple[str, ...]
    next: str
    commands: tuple[str, ...]
    needs_action: bool
    notes: list[str]


class Explanations(Frozen, frozen=True):
    items: list[Explanation]
    notes: list[str]


def parse_subject(text: str) -> tuple[str, str]:
    """The kind and the name. A kind that is not known is left as typed, to be looked for among the pods' owners."""
    typed, _, name = text.partition("/") if "/" in text else ("", "", text)
    # Only a Machine or a node group has a name with a namespace in it.
    if name and (kind := _CLUSTER_SCOPED.get(typed.lower().partition(".")[0].removesuffix("s"))):
        return kind, name
    if not name or "/" in name:
        raise UserError(f"{text!r} does not name an object.", _USAGE)
    known = workload_kind_named(typed or "pod")
    return known.name if known else typed.partition(".")[0], name


def ask_about(kind: str, name: str, namespace: str, analysis: Analysis) -> Explanation:
    """An empty `namespace` stands for any."""
    if kind == NODE:
        analysis.require_plan()
        if name not in analysis.nodes and name not in analysis.by_name:
            raise _not_found("node", name, "", analysis.nodes)
        namespace, answer = "", why_node(name, analysis)
    elif kind == POOL:
        name = _pool_named(name, analysis)
        if name not in analysis.pools:
            analysis.require_plan()
            raise _not_found("pool", name, "", analysis.pools)
        namespace, answer = "", why_pool(name, analysis)
    else:
        known = _known(kind, analysis)
        namespace = _namespace_of(kind, name, namespace, known, analysis)
        kind = known[namespace, name]
        answer = _answer(Owner(kind, name), namespace, analysis)
    return _explanation(kind, namespace, name, answer, analysis, analysis.notes_on([answer.reason]))


def ask_about_all(namespace: str, analysis: Analysis) -> Explanations:
    """Every GPU pod that has no node, oldest first, and then the GPU work that Kueue holds back before it has pods."""
    if namespace:
        _require_pods(namespace, analysis)
    queues, items = analysis.evidence.queues, []
    explained = set()
    for pod in sorted(analysis.snapshot.pods, key=lambda pod: (pod.created, pod.key)):
        if pod.node or pod.finished or namespace not in ("", pod.namespace):
            continue
        if not analysis.fitter.gpus_of(pod) and not any("gpu" in name.lower() for name in pod.needs.requests):
            continue
        items.append(_explanation("Pod", pod.namespace, pod.name, why_pod(pod, analysis), analysis, []))
        if pod.gates and (work := waiting.work_of_pod(pod, analysis)):
            explained.add((work.namespace, work.name))
    for work in sorted(queues.work, key=waiting.in_order):
        in_view = namespace in ("", work.namespace) and (work.namespace, work.name) not in explained
        if work.waiting and in_view and waiting.gpus_in(work.requests, analysis):
            owner = work.owners[0] if len(work.owners) == 1 else Owner("Workload", work.name)
            items.append(
                _explanation(owner.kind, work.namespace, owner.name, waiting.explain(work, analysis), analysis, [])
            )
    return Explanations(items, analysis.notes_on(each.reason for each in items))


def _pool_named(name: str, analysis: Analysis) -> str:
    """The pool of that name, or else the pool of the node group of that name, with or without its namespace."""
    if name in analysis.pools:
        return name
    pools = analysis.pools.values()
    return next((p.name for p in pools for each in p.node_groups if name in (each, each.rpartition("/")[2])), name)


def _explanation(
    kind: str, namespace: str, name: str, answer: Answer, analysis: Analysis, notes: list[str]
) -> Explanation:
    advice = analysis.for_reader(answer.advice)
    return Explanation(
        kind=kind,
        namespace=namespace,
        name=name,
        reason=answer.reason,
        message=answer.message,
        evidence=answer.evidence,
        next=advice.text,
        commands=tuple(map(analysis.aimed, advice.commands)),
        needs_action=advice.needed,
        notes=notes,
    )


def _answer(subject: Owner, namespace: str, analysis: Analysis) -> Answer:
    if subject.kind != "Pod":
        return why_workload(subject, namespace, analysis)
    pod = next(each for each in analysis.pods_by_namespace[namespace] if each.name == subject.name)
    return why_pod(pod, analysis)


def _known(kind: str, analysis: Analysis) -> dict[tuple[str, str], str]:
    """The objects of a kind that there is a sign of, by namespace and name, each with the kind as it is spelt there."""
    pods = analysis.snapshot.pods
    if kind == "Pod":
        return {(pod.namespace, pod.name): kind for pod in pods}
    ownership = Ownership(analysis)
    owners = {(pod.namespace, owner) for pod in pods for owner in ownership.of_pod(pod)}
    for namespace, workload in ownership.workloads:
        owners |= {(namespace, owner) for owner in ownership.above(namespace, workload)}
    for work in analysis.evidence.queues.work:
        if not work.finished:
            owners |= {(work.namespace, owner) for owner in ownership.above(work.namespace, *work.owners)}
    spellings = (kind.lower(), kind.lower().removesuffix("s"))
    return {(namespace, owner.name): owner.kind for namespace, owner in owners if owner.kind.lower() in spellings}


def _namespace_of(kind: str, name: str, namespace: str, known: Iterable[tuple[str, str]], analysis: Analysis) -> str:
    homes = sorted({home for home, each in known if each == name})
    if namespace in homes or (not namespace and len(homes) == 1):
        return namespace or homes[0]
    where = f" in namespace {namespace}" if namespace else ""
    if homes and namespace:
        raise UserError(f"There is no {kind.lower()} {name}{where}.", f"There is one in {listed(homes)}: use -n.")
    if homes:
        raise UserError(f"There is a {kind.lower()} {name} in each of {listed(homes)}.", "Choose one with -n.")
    _require_pods(namespace, analysis)
    for broken in analysis.snapshot.unreadable:
        if broken.kind == kind and broken.name.endswith(f"/{name}"):
            raise UserError(f"{kind} {broken.name} could not be read: {broken.error}")
    if workload_kind_named(kind) is None:
        raise UserError(f"No pod{where} belongs to {kind} {name}.", _USAGE)
    raise _not_found(kind.lower(), name, where, (each for home, each in known if namespace in ("", home)))


def _require_pods(namespace: str, analysis: Analysis) -> None:
    if right := next((each for each in analysis.coverage.forbidden if each == f"pods in {namespace}"), ""):
        raise UserError(f"This account may not list {right}.", f"Choose your project with -n. {ASK_FOR_ROLE}")


def _not_found(kind: str, name: str, where: str, names: Iterable[str]) -> UserError:
    close = difflib.get_close_matches(name, list(names), n=1)
    return UserError(f"There is no {kind} {name}{where}.", f"Did you mean {close[0]}?" if close else "")
