"""`why` and `status` for a user's own waiting pods: the leader's verdict, checked against an administrator's answer."""

from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.codec.core.events import COMPONENT
from gpu_autoscale.codec.ours.public_reasons import read_reason
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, by_admin, wait
from gpu_autoscale.diagnose.kueue.waiting import work_of_pod
from gpu_autoscale.diagnose.tenant import doubts
from gpu_autoscale.diagnose.tenant.analysis import SummaryAnalysis, summarised_cluster
from gpu_autoscale.diagnose.why.pending import headline
from gpu_autoscale.diagnose.wording import PLUGIN, sentence
from gpu_autoscale.model.plan import Plan, Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.summary import PublicVerdict, Summary
from gpu_autoscale.privacy.digests import readable, short_digest
from gpu_autoscale.privacy.reasons import Withheld

ASK_AN_ADMINISTRATOR = "Ask an administrator to run the same command: their answer rests on the whole cluster."
# Answers that rest on the operators' pods, which the summary does not list.
_GISTS = {
    **dict.fromkeys(("NfdMissing", "NfdUnhealthy", "NfdLacksToleration"), "Node Feature Discovery"),
    "NfdLabelsLackVendor": "Node Feature Discovery",
    **dict.fromkeys(("MigConfigFailed", "OperandsTurnedOff"), "the GPU Operator"),
    **dict.fromkeys(("NodeUnreachable", "StartUpTaintStays"), "the kubelet, or an agent beside it"),
    **dict.fromkeys(("GpuOperatorMissing", "GpuOperatorUnhealthy", "OperandsLackToleration"), "the GPU Operator"),
}
_KUEUE_GATE = "kueue.x-k8s.io/"


class WaitingAnalysis(SummaryAnalysis):
    def __init__(self, own: Analysis, summary: Summary, namespace: str) -> None:
        cluster = summarised_cluster(own, summary, namespace)
        self._waiting = [pod for pod in cluster.own.pods if not pod.node and not pod.finished]
        super().__init__(cluster.snapshot(self._waiting), own, cluster)
        self._published = {digest: entry for entry in summary.verdicts for digest in entry.pods}

    @cached_property
    def plan(self) -> Plan:
        verdicts = {}
        for pod in self._waiting:
            if entry := self._entry(pod):
                verdicts[pod.key] = self._verdict(pod, entry)
            elif gpus := self.fitter.gpus_of(pod):
                verdicts[pod.key] = Verdict(pod=pod, gpus=gpus, reason=Withheld("Unknown"), is_demand=False)
        return self._plan_with(verdicts)

    def _entry(self, pod: Pod) -> PublicVerdict | None:
        return self._published.get(short_digest(pod.uid))

    def _verdict(self, pod: Pod, entry: PublicVerdict) -> Verdict:
        reason = read_reason(entry.reason)
        exact = not doubts.about_pod(pod, self.cluster) and not doubts.inexact_nodes(pod, self.cluster)
        if isinstance(reason, Withheld):
            # Such a reason may quote the pod's spec, so the summary has only its code. The planner finds it again.
            again = self._planned_again.get(pod.key) if exact and not entry.node else None
            if again and again.reason.code == reason.code and headline(again, self).code == entry.headline:
                return replace(again, pool=entry.pool)
            reason = Withheld(entry.headline)
        return Verdict(
            pod=pod,
            gpus=self.fitter.gpus_of(pod),
            reason=reason,
            is_demand=exact and not isinstance(reason, Withheld),  # `why` then goes on to check the existing nodes
            pool=entry.pool,
            node_group=entry.node_group,
            node=entry.node,
        )

    @cached_property
    def _planned_again(self) -> dict[str, Verdict]:
        unplaced = [pod for pod in self._waiting if (entry := self._entry(pod)) and not entry.node]
        return dict(SummaryAnalysis(self.cluster.snapshot(unplaced), self.own, self.cluster).plan.verdicts)

    def vouch_for(self, answer: Answer, pod: Pod | None = None) -> Answer:
        if pod is None:
            return self._about_kueue(answer)
        if any(gate.startswith(_KUEUE_GATE) for gate in pod.gates):
            work = work_of_pod(pod, self)
            if work and not work.admitted:
                return answer  # the leader does not read Kueue, so it has no answer to compare this with
            if not self.saw_in_project(evidence.QUEUED_WORK):
                return self._cannot_tell("it waits for Kueue, and this account may not list its Workload", pod)
        entry = self._entry(pod)
        if entry is None:
            if pod.key not in self.plan.verdicts:
                return answer
            return self._cannot_tell(
                "the scaler's summary does not have this pod yet", pod, "Ask again in a few seconds."
            )
        if not entry.answer:
            return self._cannot_tell(
                "too many kinds of pod are waiting for the scaler to explain each in its summary", pod
            )
        in_full = not isinstance(self.plan.verdicts[pod.key].reason, Withheld)
        if in_full and (answer.reason, answer.advice.needed) == (entry.answer, entry.needs_action):
            return without_digests(answer)
        reason = Withheld(entry.answer)
        message, advice = reason.words(self.now), advice_on(reason) if entry.needs_action else wait("Wait.")
        if operator := _GISTS.get(entry.answer):
            message = f"its node cannot come up, because {operator} is not working there"
            advice = by_admin(f"Repair {operator}. `{PLUGIN} doctor` tells them how.")
        return Answer(entry.answer, sentence(message), advice, self._last_event(pod))

    def _about_kueue(self, answer: Answer) -> Answer:
        """Without the ClusterQueue or a word from Kueue, a full queue looks like one that can never admit it."""
        if answer.reason == "WaitsForQuota" and not self.saw(evidence.CLUSTER_QUEUE):
            why = "Kueue has not admitted it, and this account may not list the ClusterQueue that says whether it can"
        elif answer.reason == "Suspended" and not self.saw_in_project(evidence.QUEUED_WORK):
            why = "it is suspended for Kueue, and this account may not list its Workload"
        else:
            return answer
        return Answer("Unknown", f"Cannot tell: {why}.", act(ASK_AN_ADMINISTRATOR), answer.evidence)

    def _cannot_tell(self, why: str, pod: Pod, advice: str = ASK_AN_ADMINISTRATOR) -> Answer:
        return Answer("Unknown", f"Cannot tell: {why}.", act(advice), self._last_event(pod))

    def _last_event(self, pod: Pod) -> tuple[str, ...]:
        events = [each for each in self.evidence.events if each.uid == pod.uid and each.source == COMPONENT]
        return tuple(sentence(f"the scaler's last Event, {each.reason}: {each.message}") for each in events[-1:])


def without_digests(answer: Answer) -> Answer:
    return replace(answer, message=readable(answer.message), evidence=tuple(map(readable, answer.evidence)))
