"""Admission checks: what they ask of the scaler, and whether anyone will answer."""

from collections.abc import Iterable, Sequence

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, by_admin, wait
from gpu_autoscale.diagnose.kueue import topology
from gpu_autoscale.diagnose.overdue import A_MOMENT, SLOW_START, unless_overdue
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.gangs import ATOMIC_SCALE_UP, CHECK_CAPACITY
from gpu_autoscale.model.queues import ClusterQueue, Flavor, QueuedWork, Queues, RequestConfig
from gpu_autoscale.planner.scale_up.provisioning_requests import PROCESSOR

ONLY_CHECKS = Answer(
    "WaitsForAdmissionCheck",
    "Its admission check, of class check-capacity, passes only when the GPUs are free. No node is added for it.",
    by_admin("Raise the pool's minNodes, or give the check the class best-effort-atomic-scale-up."),
)


def requests_made(
    flavors: Iterable[Flavor], queue: ClusterQueue, resources: set[str], queues: Queues
) -> list[RequestConfig] | Answer:
    """The ProvisioningRequests that Kueue would make, or an Unknown where a check is not ours to answer."""
    found = []
    for name in dict.fromkeys(name for flavor in flavors for name in topology.checks_on(flavor, queue)):
        check = queues.checks.get(name)
        config = (
            queues.request_configs.get(check.config) if check and check.controller == topology.PROVISIONING else None
        )
        if config and config.resources and resources.isdisjoint(config.resources):
            continue
        if config is None or not _is_ours(config):
            message = f"It needs admission check {name}, and who answers that, or how, is not known."
            return Answer("Unknown", message, act("Ask the queue's owner."))
        found.append(config)
    return found


def _is_ours(config: RequestConfig) -> bool:
    checks = config.provisioning_class == CHECK_CAPACITY and config.processor in ("", PROCESSOR)
    return checks or config.provisioning_class == ATOMIC_SCALE_UP


def nobody_answers(resources: Iterable[str], analysis: Analysis) -> Answer | None:
    """The scaler answers only for accelerators that a pool of its own may add."""
    wanted = {name for name in resources if analysis.is_accelerator(name)}
    if analysis.missing_rights or not wanted:
        return None
    groups = [each for _, each in analysis.node_group_reports if each.shape and wanted & each.shape.accelerators.keys()]
    nobody = "Nobody will answer its ProvisioningRequest"
    if analysis.unattended:
        return Answer("CheckUnanswered", f"{nobody}: no scaler is leading.", by_admin("Start the scaler."))
    if not groups:
        return Answer(
            "CheckUnanswered", f"{nobody}: no pool has {listed(sorted(wanted))}.", by_admin("Add such a pool.")
        )
    if all(each.advised_because for each in groups) and (because := groups[0].advised_because):
        return Answer("CheckUnanswered", f"{nobody}: {because.words(analysis.now)}.", advice_on(because))
    return None


def why_not_admitted(work: QueuedWork, analysis: Analysis) -> Answer:
    """Of a Workload that has quota."""
    queues, has_quota = analysis.evidence.queues, f"It has quota in ClusterQueue {work.reserved_in}"
    waited = analysis.now - (work.reserved_at or analysis.now)
    describe = f"oc describe workload {work.name} -n {work.namespace}"
    if work.lacks_topology and not work.pending_checks:
        message = f"{has_quota}, and its checks have passed. Kueue finds no one topology domain with room for its pods."
        return Answer("WaitsForTopology", message, act("Require a wider level, or submit it again.", describe))
    said = tuple(sentence(f"check {name} said: {text}") for name, text in work.pending_checks.items() if text)
    if work.check_failed:
        message = (
            f"Its admission check {listed(work.pending_checks)} has failed. After a few tries Kueue deactivates it."
        )
        return Answer("AdmissionCheckFailed", message, act("Put right what the check says, and submit it again."), said)
    if not work.pending_checks:
        answer = Answer("WaitsForAdmission", f"{has_quota}, and Kueue is admitting it.", wait("Wait a moment."))
        return unless_overdue(answer, waited, A_MOMENT, by_admin("Check that Kueue runs.", describe))
    message = f"{has_quota}, and waits for admission check {listed(work.pending_checks)}."
    configs = _configs_of(list(work.pending_checks), queues)
    obstacle = nobody_answers(work.requests, analysis) if any(map(_is_ours, configs)) else None
    if not obstacle and any(each.provisioning_class == CHECK_CAPACITY for each in configs):
        obstacle = ONLY_CHECKS
    if obstacle:
        return Answer(obstacle.reason, f"{message} {obstacle.message}", obstacle.advice, said)
    advice = wait("Do not add a node. Kueue starts it when the check passes.")
    answer, late = Answer("WaitsForAdmissionCheck", message, advice, said), "Find out why the check does not pass."
    return unless_overdue(answer, waited, SLOW_START if said else A_MOMENT, by_admin(late, describe))


def _configs_of(names: Sequence[str], queues: Queues) -> list[RequestConfig]:
    checks = (each for name in names if (each := queues.checks.get(name)) and each.controller == topology.PROVISIONING)
    return [queues.request_configs[each.config] for each in checks if each.config in queues.request_configs]
