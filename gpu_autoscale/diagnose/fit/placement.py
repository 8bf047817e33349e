"""Whether workloads will run, where and how soon. Each is placed on what those before it have left."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.cold_start import image_pull_seconds
from gpu_autoscale.diagnose.fit import gpu_memory, what_if
from gpu_autoscale.diagnose.fit.gatekeepers import Gatekeepers, Passage, Stopped
from gpu_autoscale.diagnose.fit.report import Fit, FitVerdict
from gpu_autoscale.diagnose.mistakes import mistakes_in
from gpu_autoscale.diagnose.why.pending import seconds_left, why_waiting
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import GangRef, NodeTerm, Pod, Unschedulable
from gpu_autoscale.model.reasons import Reason, misfits, pods, pools, shapes
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.text import count, span
from gpu_autoscale.model.workloads import Part, Unit, Workload
from gpu_autoscale.planner.shapes import has_accelerators

MOST_WORKLOADS, MOST_PODS = 1000, 10_000
_NEW_NODE = pods.NeedsNewNode | pods.ScaleUpAdvised
_PASSING = (
    pools.BackingOff,
    pools.CapacityNotBegun,
    pools.Settling,
    misfits.MissingObject,
    misfits.VolumeNotBound,
    shapes.UnknownShape,
)


def fit(workloads: Sequence[Workload], analysis: Analysis, memory: float | None = None) -> list[Fit]:
    analysis.require_plan()
    require_size(workloads)
    placer = WorkloadPlacer(analysis, len(workloads), memory)
    return [placer.place(workload) for workload in workloads]


def require_size(workloads: Sequence[Workload]) -> None:
    if len(workloads) > MOST_WORKLOADS or sum(part.count for each in workloads for part in each.parts) > MOST_PODS:
        raise UserError(f"`fit` places at most {MOST_WORKLOADS:,} workloads and {MOST_PODS:,} pods at once.")


class WorkloadPlacer:
    def __init__(self, analysis: Analysis, workloads: int, memory: float | None) -> None:
        # The planner places higher priorities first. Pending pods are raised above every new workload, and the new
        # workloads get falling priorities, so that they are placed in the order of the file. A raised pod also passes
        # ProvisioningRequests, so pods are raised no further than they have to be.
        self._least = analysis.snapshot.policy.min_pod_priority
        self._priority = self._least + workloads
        priorities = [pod.priority for pod in analysis.snapshot.pods if not pod.node and pod.priority >= self._least]
        raised_by = max(0, self._priority - min(priorities, default=self._priority))
        waiting = [
            replace(pod, priority=pod.priority + raised_by) if not pod.node and pod.priority >= self._least else pod
            for pod in analysis.snapshot.pods
        ]
        self._analysis = analysis.with_snapshot(replace(analysis.snapshot, pods=waiting))
        self._best, self._memory = what_if.best_case(analysis), memory
        self._devices = gpu_memory.gpu_devices(analysis) if memory else []
        self._gatekeepers = Gatekeepers(analysis)

    def place(self, workload: Workload) -> Fit:
        self._priority -= 1
        blank = Fit(
            kind=workload.kind,
            namespace=workload.namespace,
            name=workload.name,
            verdict=FitVerdict.INVALID,
            message=" ".join(mistakes_in(workload, self._analysis)),
            pods=sum(part.count for part in workload.parts),
            gpus=sum(part.count * self._analysis.fitter.gpus_of(part.pod) for part in workload.parts),
        )
        if blank.message:
            return blank
        if workload.unjudged:
            return replace(blank, verdict=FitVerdict.UNKNOWN, message=f"It was not judged. {workload.unjudged}")
        at_peak = self._at_peak(workload)
        found = self._judge(workload, blank)
        if at_peak and found.verdict in (FitVerdict.RUNS_NOW, FitVerdict.AFTER_SCALE_UP, FitVerdict.WAITS):
            found = replace(found, message=f"{found.message} {at_peak}")
        caveats = [found.next, *workload.caveats]
        if self._memory:
            for part in workload.parts:
                caveats += gpu_memory.caveats(part.pod, self._memory, self._devices)
        return replace(found, next=" ".join(dict.fromkeys(caveats)).strip())

    def _at_peak(self, workload: Workload) -> str:
        if not workload.peak:
            return ""
        most = sum(part.count for part in workload.peak)
        peak, at_peak = replace(workload, parts=workload.peak), f"At its autoscaler's peak of {count(most, 'pod')}"
        if most > MOST_PODS:
            return f"{at_peak}, it was not judged."
        passage = self._gatekeepers.pass_through(peak, self._analysis)
        if isinstance(passage, Stopped) or not self._fits_whole(peak, passage):
            return f"{at_peak}, they can never all run, even with nothing else here."
        return f"{at_peak}, they fit if other work leaves room."

    def _judge(self, workload: Workload, blank: Fit) -> Fit:
        for part in workload.parts:
            if why := gpu_memory.none_large_enough(part.pod, self._memory or 0, self._devices):
                return replace(blank, verdict=FitVerdict.NEVER, message=sentence(why))
        passage = self._gatekeepers.pass_through(workload, self._analysis)
        if isinstance(passage, Stopped):
            return _stopped(blank, passage)
        new = list(self._pods(workload.name, passage.admitted))
        result = what_if.attempt(new, self._analysis)
        left_out = [each for each in result.verdicts if not each.node or _is_paused(each.reason)]
        if (left_out or passage.held) and (stopped := self._never(workload, passage)):
            return _stopped(blank, stopped)
        if workload.missing:
            return _stopped(blank, Stopped(FitVerdict.WAITS, workload.missing, "Create it, or correct its name."))
        if unseen := next(filter(None, (self._unseen_object(each.reason) for each in left_out)), ""):
            return _stopped(blank, Stopped(FitVerdict.UNKNOWN, f"{unseen} was not seen.", "Give it with -f."))
        self._gatekeepers.charge(workload, passage)
        if passage.unanswered:
            return _stopped(blank, passage.unanswered)
        obstacle = passage.held_by
        if left_out:
            obstacle = Stopped(FitVerdict.WAITS, *_explained(left_out[0], result.planned))
        starting = {pod.key for pod in new} - {each.pod.key for each in left_out}
        on_new_nodes = {each.pod.key for each in result.verdicts if isinstance(each.reason, _NEW_NODE)}
        if passage.no_scale_up and on_new_nodes:  # Kueue would hold these back, so they take no room
            starting -= {pod.key for pod in new if pod.gang} | on_new_nodes
            result = what_if.attempt([pod for pod in new if pod.key in starting], self._analysis)
            obstacle = Stopped(FitVerdict.WAITS, passage.no_scale_up.message, passage.no_scale_up.advice.text)
        self._analysis = result.after
        if obstacle is None:
            found = _starts(blank, result)
            fewer = f"Kueue admits {blank.pods - passage.left_out} of its {blank.pods} pods, as it accepts fewer. "
            return replace(found, message=fewer + found.message) if passage.left_out else found
        return self._waits(workload, passage, _stopped(blank, obstacle), len(starting))

    def _waits(self, workload: Workload, passage: Passage, found: Fit, starting: int) -> Fit:
        """Adds how many of its pods can start, and whether the rest ever will."""
        if starting:
            found = replace(
                found, message=f"{starting} of its {found.pods} pods can start, and the rest wait. {found.message}"
            )
        if workload.long_running and not self._fits_whole(workload, passage):
            advice = "Its replicas can never all run at once, so waiting will not help. Lower them, or raise the limit."
            found = replace(found, next=advice)
        return found

    def _never(self, workload: Workload, passage: Passage) -> Stopped | None:
        """Pods that need not run together can take turns, so one gang or pod of each kind has to fit."""
        units = list(dict.fromkeys((*passage.admitted, *passage.held)))
        on_gpus = [each for each in units if any(self._analysis.fitter.gpus_of(part.pod) for part in each)]
        for unit in units:
            # No node is added for a pod without GPUs, but it can share one that the workload's GPU pods bring up.
            beside = [] if unit in on_gpus else on_gpus[:1]
            result = what_if.attempt(list(self._pods(workload.name, [unit, *beside])), self._best)
            for verdict in result.verdicts:
                if not verdict.node and not self._may_pass(verdict):
                    message, advice = _explained(verdict, result.planned)
                    outcome = FitVerdict.UNKNOWN if _in_doubt(verdict, workload) else FitVerdict.NEVER
                    return Stopped(outcome, message, f"{advice} {passage.flavor_note}".strip())
        return None

    def _fits_whole(self, workload: Workload, passage: Passage) -> bool:
        """Whether all of its pods could run at once, with every other workload gone."""
        if passage.exceeds_quota:
            return False
        result = what_if.attempt(list(self._pods(workload.name, [*passage.admitted, *passage.held])), self._best)
        # Each pod fits by itself, so one that is left out here is left out for the others' sake.
        nowhere = [each for each in result.verdicts if not each.node]
        return not nowhere or len(nowhere) == len(result.verdicts)

    def _unseen_object(self, reason: Reason) -> str:
        """What the planner takes for missing may only be of a kind that was not read."""
        if isinstance(reason, pods.GangDoesNotFit):
            reason = reason.because
        if isinstance(reason, misfits.MissingObject) and reason.kind == kinds.DEVICE_CLASS.name:
            return "" if self._analysis.saw(kinds.DEVICE_CLASS) else f"{reason.kind} {reason.name}"
        return ""

    def _may_pass(self, verdict: Verdict) -> bool:
        reason = verdict.reason
        if isinstance(reason, pools.PoolAtMaximum | pools.GroupAtMaximum):  # its nodes are all broken
            return reason.max_nodes > 0
        if not verdict.gpus and any(
            each.autoscaler and not has_accelerators(each) for each in self._analysis.node_groups.values()
        ):
            return isinstance(reason, pods.NoPools)
        return any(isinstance(each, _PASSING) for each in (reason, *(r.reason for r in verdict.rejections)))

    def _pods(self, workload: str, units: Sequence[Unit]) -> Iterator[Pod]:
        gpus_of = self._analysis.fitter.gpus_of
        for number, unit in enumerate(units):
            members = sum(part.count for part in unit if gpus_of(part.pod))
            gang = GangRef("Kueue", f"{workload}-{number}" if number else workload, members) if members > 1 else None
            for position, part in enumerate(unit):
                pod = self._as_pending(part)
                for index in range(part.count):
                    name = f"{workload}#{self._priority - self._least}.{number}.{position}.{index}"
                    yield replace(pod, name=name, uid=name, gang=gang if gpus_of(pod) else None)

    def _as_pending(self, part: Part) -> Pod:
        pod, needs, analysis = part.pod, part.pod.needs, self._analysis
        if pod.node:
            needs = replace(needs, node_affinity=(NodeTerm(fields=(Requirement("metadata.name", "In", (pod.node,)),)),))
        priority = analysis.snapshot.priorities.get(pod.priority_class, pod.priority)
        pod = replace(
            pod,
            needs=needs,
            node="",
            gates=(),
            created=analysis.now,
            unschedulable=Unschedulable(analysis.now),
            priority=priority if priority < self._least else self._priority,
        )
        return gpu_memory.kept_off_small_devices(pod, self._memory, self._devices) if self._memory else pod


def _stopped(blank: Fit, stopped: Stopped) -> Fit:
    return replace(blank, verdict=stopped.verdict, message=stopped.message, next=stopped.next)


def _in_doubt(verdict: Verdict, workload: Workload) -> bool:
    """Whether some pool may take the pod after all, for a reason that could not be seen."""
    reason = verdict.reason.because if isinstance(verdict.reason, pods.GangDoesNotFit) else verdict.reason
    rejections = reason.rejections if isinstance(reason, pods.NoPoolFits) else verdict.rejections
    for each in (reason, *(rejection.reason for rejection in rejections)):
        if isinstance(each, misfits.NoSuchResource) and each.unknown:
            return True
        if isinstance(each, misfits.TaintNotTolerated) and workload.incomplete:  # its runtime may tolerate it
            return True
    return False


def _is_paused(reason: Reason) -> bool:
    return isinstance(reason, pods.ScaleUpAdvised) and isinstance(
        reason.because, pools.PoolPaused | pools.MachineSetPaused
    )


def _explained(verdict: Verdict, analysis: Analysis) -> tuple[str, str]:
    if not verdict.gpus:
        cause = "there is no node" if isinstance(verdict.reason, pods.NoPools) else verdict.reason.words(analysis.now)
        return sentence(f"a pod that uses no GPU fits no node: {cause}"), ""
    answer = why_waiting(replace(verdict, is_demand=True), analysis)
    return answer.message, analysis.for_reader(answer.advice).text


def _starts(blank: Fit, result: what_if.WhatIf) -> Fit:
    analysis = result.planned
    nodes = tuple(dict.fromkeys(each.node for each in result.verdicts if isinstance(each.reason, pods.FitsNow)))
    later = [each for each in result.verdicts if not isinstance(each.reason, pods.FitsNow)]
    if not later:
        message = f"It fits now on {listed(nodes)}." if nodes else "It has no pods to run."
        return replace(blank, verdict=FitVerdict.RUNS_NOW, message=message, nodes=nodes, seconds_to_start=0)
    sets = tuple(dict.fromkeys(each.node_group for each in later if each.node_group))  # Karpenter's nodes have none
    source = f" from {listed([analysis.group_title(sets[0]), *sets[1:]])}" if sets else ""
    coming = {each.node for each in later if isinstance(each.reason, pods.NodeOnItsWay)}
    added = {each.node for each in later} - coming
    needs = []
    if added:
        needs.append(count(len(added), "new node"))
    if coming:
        needs.append(f"{count(len(coming), 'node')} now starting")
    waits = [_seconds(each, analysis) for each in later]
    seconds = None if None in waits else round(max(filter(None, waits), default=0))
    soon = "No start of such a node has been timed yet." if seconds is None else f"It starts in about {span(seconds)}."
    answer = why_waiting(later[0], analysis)
    advised = f" {answer.message}" if isinstance(later[0].reason, pods.ScaleUpAdvised) else ""
    return replace(
        blank,
        verdict=FitVerdict.AFTER_SCALE_UP,
        message=f"It needs {listed(needs)}{source}. {soon}",
        nodes=nodes,
        node_groups=sets,
        seconds_to_start=seconds,
        next=f"{advised} {analysis.for_reader(answer.advice).text}".strip() if answer.advice.needed else "",
    )


def _seconds(verdict: Verdict, analysis: Analysis) -> float | None:
    """Until its node is usable and its image is pulled."""
    if isinstance(verdict.reason, pods.NodeOnItsWay):
        usable_in = seconds_left(verdict.reason, verdict.node_group, analysis)
    else:
        usable_in = analysis.bring_up_seconds(verdict.node_group)
    return None if usable_in is None else usable_in + image_pull_seconds(verdict.node_group, analysis)
