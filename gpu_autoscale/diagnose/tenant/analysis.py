"""An Analysis that rests on the summary. `why`, `status` and `fit` run on it as they do on an administrator's."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Advice
from gpu_autoscale.diagnose.tenant import doubts
from gpu_autoscale.diagnose.tenant.cluster import WAITING_PODS, SummarisedCluster
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import Plan, Totals, Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.summary import Summary
from gpu_autoscale.planner.scale_up.phase import scale_up
from gpu_autoscale.privacy.digests import words_of


def summary_notes(namespace: str, reasons: Iterable[str]) -> list[str]:
    """An answer that is complete needs none."""
    rests_on = f"this is from project {namespace} and the scaler's summary"
    return [f"This account may not list the whole cluster, so {rests_on}."] if "Unknown" in reasons else []


def summarised_cluster(own: Analysis, summary: Summary, namespace: str, words: Iterable[str] = ()) -> SummarisedCluster:
    """`own` is an analysis of what the user could read. `words` are those of the workloads that they ask about."""
    pods = [pod for pod in own.snapshot.pods if pod.namespace == namespace]
    known = {*words, *(word for pod in pods for word in words_of(pod))}
    return SummarisedCluster(
        summary, replace(own.snapshot, pods=pods), namespace, known, own.saw_in_project(kinds.VOLUME_CLAIM)
    )


class SummaryAnalysis(Analysis):
    """Its plan is the planner's scale-up phase, run for the snapshot's waiting pods behind all that already wait."""

    def __init__(self, snapshot: Snapshot, own: Analysis, cluster: SummarisedCluster) -> None:
        self.own, self.cluster = own, cluster
        self.doubts: list[doubts.Doubt] = []  # about its plan, and the plans of the analyses that are made from it
        self.evidence, self.now = own.evidence, own.now
        self.coverage = own.coverage
        self.snapshot, self.implied = snapshot, cluster.summary.implied_pools
        self.pools = {pool.name: pool for pool in snapshot.pools}
        self.node_groups = {each.name: each for each in snapshot.node_groups}
        self.nodes = {node.name: node for node in snapshot.nodes}
        self.is_accelerator = cluster.is_accelerator
        self.missing_rights = []
        self.notes = []

    def for_reader(self, advice: Advice) -> Advice:
        return advice.for_a_team()

    def notes_on(self, reasons: Iterable[str]) -> list[str]:
        return summary_notes(self.cluster.namespace, reasons)

    def with_snapshot(self, snapshot: Snapshot) -> "SummaryAnalysis":
        analysis = SummaryAnalysis(snapshot, self.own, self.cluster)
        analysis.doubts = self.doubts
        return analysis

    @cached_property
    def plan(self) -> Plan:
        state = self.cluster.state(self.snapshot, self.now)
        up = scale_up(state)
        self.doubts += doubts.about_plan(up, state, self.cluster)
        return self._plan_with(up.verdicts)

    def _plan_with(self, verdicts: Mapping[str, Verdict]) -> Plan:
        return Plan(
            steps=(),
            events=(),
            resizes=(),
            verdicts=verdicts,
            pools=self.cluster.reports,
            stage_times=(),
            unhealthy_nodes=self.cluster.unhealthy_nodes,
            totals=Totals(gpus=self.cluster.summary.gpus, hourly_cost=0, monthly_cost=0),
            memory=self.snapshot.memory,
            wake_at=None,
        )

    @cached_property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        by_node: dict[str, list[Pod]] = {}
        for pod in self.snapshot.pods:
            if pod.node and not pod.finished and pod.namespace != WAITING_PODS:
                by_node.setdefault(pod.node, []).append(pod)
        return by_node

    def is_gpu_node(self, node: Node) -> bool:
        return True

    def stage_of(self, node: Node) -> Stage:
        return self.cluster.machines[node.name].reached
