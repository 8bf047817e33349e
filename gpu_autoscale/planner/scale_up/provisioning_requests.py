"""ProvisioningRequests: GPUs asked for before their pods exist, and kept until those pods have used them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from gpu_autoscale.model.actions import AnswerProvisioningRequest
from gpu_autoscale.model.gangs import ATOMIC_SCALE_UP, CHECK_CAPACITY, Condition, ProvisioningRequest
from gpu_autoscale.model.plan import Step
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import TooCostlyToCheck
from gpu_autoscale.model.reasons.pods import GangDoesNotFit, TooManyPods
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from gpu_autoscale.planner.scale_up.capacity_limit import could_ever_fit
from gpu_autoscale.planner.scale_up.demand import HIGHEST_PRIORITY, Demand
from gpu_autoscale.planner.state.cluster import ClusterState
from gpu_autoscale.privacy.reasons import public_words

BOOKING_TIMEOUT = 600  # seconds for which provisioned GPUs wait for their pods, as Kueue expects
MAX_WAIT = 7 * 24 * 3600  # for capacity, as with the cluster autoscaler
MOST_PODS = 10_000  # each is placed in every plan, and the API allows half a million in one request
PROCESSOR = "gpu-autoscale"  # our name as a processorInstance
FINAL_CONDITIONS = ("Failed", "BookingExpired", "CapacityRevoked")
_ACCEPTED = Condition("Accepted", True, "Accepted", "gpu-autoscale serves this request")


@dataclass(frozen=True, slots=True)
class OpenRequest:
    request: ProvisioningRequest
    pod_sets: Sequence[tuple[Pod, int]]  # each template that wants GPUs, with its count
    demand: Demand  # for the pods that have yet to come
    consumers: Mapping[str, int]  # the GPUs of each pod that has been bound under it, by UID
    consumed: bool
    problem: Reason | None  # why no node could run one of its templates
    waiting_consumers: frozenset[str] = frozenset()  # the unschedulable pods that its provisioned GPUs are booked for
    modelled_pods: int = 0


def open_requests(state: ClusterState, fitter: Fitter) -> list[OpenRequest]:
    """The requests that are ours to answer, and have not ended."""
    requests = [
        request
        for request in state.snapshot.provisioning_requests
        if request.provisioning_class in (CHECK_CAPACITY, ATOMIC_SCALE_UP)
        and request.processor in ("", PROCESSOR)
        and all(request.true_since(condition) is None for condition in FINAL_CONDITIONS)
    ]
    if not requests:
        return []
    consumers: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in state.snapshot.pods:
        if pod.provisioning_request and not (pod.finished or pod.deleting):
            consumers[pod.namespace, pod.provisioning_request].append(pod)
    opened = []
    pods_by_namespace: Counter[str] = Counter()
    for request in sorted(requests, key=lambda each: (each.true_since("Provisioned") is None, each.created)):
        pod_sets = _gpu_pod_sets(request, state)
        if pod_sets and all(_can_serve(template, state) for template, _ in pod_sets):
            # After an eviction, Kueue makes a request again under its old name.
            pods = [pod for pod in consumers[request.namespace, request.name] if pod.created >= request.created]
            entry = _open(request, pod_sets, pods, pods_by_namespace[request.namespace], state, fitter)
            pods_by_namespace[request.namespace] += entry.modelled_pods
            opened.append(entry)
    return opened


def put_consumers_first(demands: Iterable[Demand], requests: Iterable[OpenRequest]) -> None:
    """Any pod can name a request. Only those that a provisioned one has booked GPUs for go ahead of other pods."""
    booked = {key for request in requests for key in request.waiting_consumers}
    if booked:
        for demand in demands:
            if demand.placements and all(placement.pod.key in booked for placement in demand.placements):
                demand.priority = HIGHEST_PRIORITY


def answer(entry: OpenRequest, state: ClusterState, deadlines: Deadlines) -> Step | None:
    """The write that brings the request's conditions up to date, once its demand has been placed."""
    conditions = {condition.type: condition for condition in entry.request.conditions}
    changed = False
    for condition in (_ACCEPTED, *_progress(entry, state, deadlines)):
        old = conditions.get(condition.type)
        if old is None or _gist(old) != _gist(condition):
            since = old.since if old and old.status == condition.status else state.now
            conditions[condition.type] = replace(condition, since=since)
            changed = True
    return Step((AnswerProvisioningRequest(entry.request, tuple(conditions.values())),)) if changed else None


def _gpu_pod_sets(request: ProvisioningRequest, state: ClusterState) -> list[tuple[Pod, int]]:
    """Each template that wants GPUs, with its count. Nothing until all of the request's PodTemplates exist."""
    templates = {each.name: each for each in state.snapshot.pod_templates if each.namespace == request.namespace}
    if any(pod_set.template not in templates for pod_set in request.pod_sets):
        return []
    pod_sets = [(templates[pod_set.template], pod_set.count) for pod_set in request.pod_sets]
    return [(template, count) for template, count in pod_sets if state.gpus_of(template)]


def _can_serve(template: Pod, state: ClusterState) -> bool:
    """Requests for other accelerators are left to whoever scales those."""
    shapes = [group.shape for group in state.groups.values() if group.writable and group.shape]
    resources = [name for name in template.needs.requests if state.is_accelerator(name)]
    if not resources:
        return any(shape.devices for shape in shapes)
    return all(any(name in shape.accelerators for shape in shapes) for name in resources)


def _open(
    request: ProvisioningRequest,
    pod_sets: Sequence[tuple[Pod, int]],
    pods: Sequence[Pod],
    modelled_in_namespace: int,
    state: ClusterState,
    fitter: Fitter,
) -> OpenRequest:
    name = f"ProvisioningRequest {request.namespace}/{request.name}"
    if (size := sum(count for _, count in pod_sets)) > MOST_PODS:
        return OpenRequest(request, pod_sets, Demand(name, 0), {}, consumed=False, problem=TooManyPods(size, MOST_PODS))
    if modelled_in_namespace + size > MOST_PODS:  # it gets its turn once the namespace's older requests have ended
        too_costly = TooCostlyToCheck("namespace's ProvisioningRequests")
        return OpenRequest(request, pod_sets, Demand(name, 0), {}, consumed=False, problem=too_costly)
    requested = [
        fitter.requirements_of(replace(template, name=f"{request.name}/{template.name}/{index}"))
        for template, count in pod_sets
        for index in range(count)
    ]
    consumers = dict(state.snapshot.memory.scratch.consumers.get(request.uid, {}))
    consumers |= {pod.uid: state.gpus_of(pod) for pod in pods if pod.node and state.gpus_of(pod)}
    # A consumer that the scheduler has turned away is a demand of its own, so it is not counted here too.
    unschedulable = [pod for pod in pods if pod.unschedulable and not pod.node]
    to_come: defaultdict[int, deque[PodRequirements]] = defaultdict(deque)  # by GPUs
    for each in requested:
        if isinstance(each, PodRequirements):
            to_come[each.gpus].append(each)
    for gpus in consumers.values():
        if to_come[gpus]:
            to_come[gpus].popleft()
    waiting = set()
    for pod in sorted(unschedulable, key=lambda pod: (pod.created, pod.name)):
        if same_size := to_come[state.gpus_of(pod)]:
            same_size.popleft()
            waiting.add(pod.key)

    provisioned = request.true_since("Provisioned") is not None
    demand = Demand(
        name,
        HIGHEST_PRIORITY if provisioned else _priority(request, pod_sets, state),
        real_pods=False,
        atomic=not provisioned,
        may_scale_up=request.provisioning_class == ATOMIC_SCALE_UP
        and (provisioned or state.now < _give_up_at(request)),
        queued_at=request.created,
    )
    problem = next((each for each in requested if isinstance(each, Reason)), None)
    if problem is None:
        demand.with_pods(chain.from_iterable(to_come.values()))
    return OpenRequest(
        request,
        pod_sets,
        demand,
        consumers,
        consumed=len(consumers) >= len(requested),
        problem=problem,
        waiting_consumers=frozenset(waiting) if provisioned else frozenset(),
        modelled_pods=size,
    )


def _give_up_at(request: ProvisioningRequest) -> float:
    return request.created + (MAX_WAIT if request.valid_for is None else request.valid_for)


def _priority(request: ProvisioningRequest, pod_sets: Sequence[tuple[Pod, int]], state: ClusterState) -> int:
    """The API server checks a pod's priority, but not a template's. So it counts only as far as a real pod's goes."""
    claimed = max(state.snapshot.priorities.get(each.priority_class, each.priority) for each, _ in pod_sets)
    if claimed <= 0:
        return claimed
    admitted = [pod.priority for pod in state.snapshot.pods if pod.namespace == request.namespace]
    return min(claimed, max([0, *admitted]))


def _progress(entry: OpenRequest, state: ClusterState, deadlines: Deadlines) -> list[Condition]:
    demand = entry.demand
    if (provisioned_at := entry.request.true_since("Provisioned")) is not None:
        if entry.consumed:
            return [Condition("BookingExpired", True, "Consumed", "its pods have taken the GPUs")]
        if state.now >= provisioned_at + BOOKING_TIMEOUT:
            return [Condition("BookingExpired", True, "CapacityReservationTimeExpired", "its pods did not come")]
        deadlines.add(provisioned_at + BOOKING_TIMEOUT)
        return []
    obstacle = entry.problem or demand.shortfall
    if not obstacle and all(placement.node and placement.node.is_schedulable for placement in demand.placements):
        return [Condition("Provisioned", True, "CapacityIsProvisioned", "the GPUs are allocatable, and booked")]
    request = entry.request
    if not demand.may_scale_up:
        expired = request.provisioning_class == ATOMIC_SCALE_UP
        message = "its time ran out before the GPUs were allocatable" if expired else "too few GPUs are free"
        not_found = Condition("Provisioned", False, "CapacityIsNotFound", message)
        return (
            [not_found, replace(not_found, type="Failed", status=True)] if expired or request.no_retry else [not_found]
        )
    deadlines.add(_give_up_at(request))
    if not obstacle:
        return [Condition("Provisioned", False, "NodesOnTheirWay", "waiting for the GPUs to be allocatable")]
    message = f"{_cause(obstacle).code}: {public_words(obstacle, entry.request.namespace, state.now)}"
    conditions = [Condition("Provisioned", False, "CapacityIsNotFound", message)]
    # After three failures Kueue deactivates the job, so an obstacle that may pass, such as other work, a cap or a
    # stock-out, is waited for.
    if _is_hopeless(entry, obstacle, state):
        conditions.append(Condition("Failed", True, "CapacityIsNotFound", message))
    return conditions


def _is_hopeless(entry: OpenRequest, obstacle: Reason, state: ClusterState) -> bool:
    if isinstance(_cause(obstacle), TooCostlyToCheck):  # finding out would be that same work again
        return False
    return isinstance(obstacle, TooManyPods) or not could_ever_fit(entry.pod_sets, state)


def _cause(obstacle: Reason) -> Reason:
    return obstacle.because if isinstance(obstacle, GangDoesNotFit) else obstacle


def _gist(condition: Condition) -> tuple[bool, str, str]:
    """A message is rewritten when its reason code changes, and not when a time or an amount in it does."""
    return condition.status, condition.reason, condition.message.partition(":")[0]
