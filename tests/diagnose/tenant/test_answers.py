"""What a user without cluster rights is told in particular cases, beside what an administrator is."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.tenant.summarise import with_share
from gpu_autoscale.diagnose.tenant.waiting import WaitingAnalysis
from gpu_autoscale.diagnose.why.subjects import ask_about
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.nodes import HOSTNAME, KARPENTER_POOL, ZONE, Taint
from gpu_autoscale.model.pods import Owner, PodStartTimes, PodTerm, Toleration
from gpu_autoscale.model.pools import Policy, Pool
from gpu_autoscale.model.queues import QueuedWork, Queues
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.workloads import Part
from tests import builders
from tests.builders import pending_pod, pod
from tests.controller.snapshots import at_zero, one_node
from tests.diagnose.tenant.views import OWN, Views, workload

USUAL = NodeGroupMemory(usual_seconds={"Provisioning": 180, "Driver": 360}, pod_start=PodStartTimes(image_pull=60))


def installing_its_driver(*pods):
    node = {"gpus": 0, "labels": {"nvidia.com/gpu.present": "true"}}
    snapshot = replace(one_node(*pods, node=node), machines=[builders.machine(node="node")])
    return replace(
        snapshot, memory=Memory(groups={"whole": USUAL}), gpu_stack=replace(snapshot.gpu_stack, policy="gpu")
    )


def verdicts(views, *workloads):
    return [(theirs.verdict, ours.verdict) for theirs, ours in views.fit(*workloads)]


def test_the_stage_and_the_estimate_are_the_administrators_word_for_word():
    theirs, ours = Views(installing_its_driver(pending_pod())).why("pod")
    assert replace(ours, notes=[]) == replace(theirs, notes=[])
    assert "installing its driver" in ours.message and "6 min" in " ".join(ours.evidence)


def test_nobody_is_told_to_wait_for_a_node_whose_driver_is_failing():
    driver = pod("nvidia-driver", 0, node="node", namespace="nvidia-gpu-operator", waiting="CrashLoopBackOff")
    theirs, ours = Views(installing_its_driver(pending_pod(), driver)).why("pod")
    assert (ours.reason, ours.needs_action) == (theirs.reason, True) == ("GpuOperatorUnhealthy", True)
    assert "nvidia-driver" not in ours.message


def test_a_pod_that_the_summary_does_not_have_yet_gets_no_guess():
    views = Views(one_node())
    own = views.own.with_snapshot(replace(views.own.snapshot, pods=[pending_pod()]))
    answer = ask_about("Pod", "pod", OWN, WaitingAnalysis(own, views.summary, OWN))
    assert (answer.reason, answer.next) == ("Unknown", "Ask again in a few seconds.")
    views.own = own
    assert verdicts(views, workload(pod("new"))) == [("RunsNow", "Unknown")]


def test_other_teams_pods_take_their_room_whether_they_run_or_wait():
    others = pod("theirs", 1, 46, node="node", namespace="other"), pending_pod("next", gpus=8, namespace="other")
    asked = workload(pod("small", cpu=1)), workload(pod("hungry", cpu=8)), workload(pod("wide", 8))
    assert verdicts(Views(one_node(*others)), *asked) == [(each, each) for each in ("RunsNow", "AfterScaleUp", "Never")]
    ahead = Views(one_node(pending_pod("next", gpus=4, namespace="other"), max_nodes=1))
    assert verdicts(ahead, asked[0]) == [("Waits", "Waits")]


def test_a_node_that_is_starting_outside_every_group_is_not_taken_for_a_usable_one():
    labels = {"nvidia.com/gpu.present": "true", "node.kubernetes.io/instance-type": "g5.12xlarge"}
    views = Views(
        Snapshot(
            nodes=[
                builders.node(
                    "joined",
                    gpus=0,
                    labels=labels | {KARPENTER_POOL: "gpus"},
                    created=builders.NOW - 60,
                    provider_id="aws:///i-0",
                )
            ]
        )
    )
    assert verdicts(views, workload(pod())) == [("AfterScaleUp", "Unknown")]


def test_a_taint_of_ones_own_team_is_matched_and_another_teams_is_hidden():
    taints = (builders.GPU_TAINT, Taint("dedicated", "speech"))
    views = Views(replace(at_zero(pending_pod()), node_groups=[builders.machine_set(template={"taints": taints})]))
    _, ours = views.why("pod")
    assert "speech" not in views.text
    assert (ours.reason, "(hidden)=(hidden):NoSchedule" in ours.message) == ("TaintNotTolerated", True)
    assert ours.next.startswith("Ask an administrator")
    tolerant = pod(
        needs={"tolerations": (Toleration("nvidia.com/gpu", "Exists"), Toleration("dedicated", value="speech"))}
    )
    assert verdicts(views, workload(tolerant)) == [("AfterScaleUp", "AfterScaleUp")]


def test_a_cap_on_cost_and_a_providers_error_keep_their_codes_and_lose_their_details():
    capped = Views(replace(at_zero(pending_pod(), hourly_price=98.76), policy=Policy(max_hourly_cost=54.32)))
    failed = builders.machine(error=ProviderError("Quota", "account 123456789012 is over its limit"))
    refused = Views(replace(at_zero(pending_pod()), node_groups=[builders.machine_set(replicas=1)], machines=[failed]))
    for views, code, detail in ((capped, "CostCapReached", "54.32"), (refused, "BackingOff", "123456789012")):
        theirs, ours = views.why("pod")
        assert (theirs.reason, ours.reason, detail in theirs.message) == (code, code, True)
        assert detail not in f"{views.text}{ours}{views.status()[1]}"
        assert verdicts(views, workload(pod("new"))) == [("Waits", "Waits")]


def test_where_prices_choose_among_sizes_the_verdict_is_given_without_the_nodes():
    sets = [builders.machine_set(), builders.machine_set("small", "g5.2xlarge")]
    pools = [builders.pool(node_groups=("whole", "small"), hourly_prices=FrozenMap({"whole": 5, "small": 2}))]
    views = Views(replace(at_zero(), pools=pools, node_groups=sets))
    [(theirs, ours)] = views.fit(workload(pod(), 1))
    assert ours == theirs and ours.node_groups == ("small",)
    [(theirs, ours)] = views.fit(workload(pod(), 4))
    assert (theirs.node_groups, ours.verdict, ours.node_groups) == (("whole",), "AfterScaleUp", ())


def test_a_launcher_leaves_the_verdict_open_unless_the_gpu_pods_can_never_run():
    views, launcher = Views(at_zero()), Part(pod=pod("launcher", 0), count=1)
    [(_, ours)] = views.fit(workload(pod(), 2, False, launcher))
    assert (ours.verdict, "Its GPU pods alone get AfterScaleUp" in ours.message) == ("Unknown", True)
    assert verdicts(views, workload(pod(gpus=8), 2, False, launcher)) == [("Never", "Never")]


def test_a_kind_that_may_not_be_listed_matters_only_to_work_that_uses_it():
    views = Views(
        one_node(), forbidden=[evidence.CLUSTER_QUEUE, kinds.PRIORITY_CLASS], in_project=[evidence.LOCAL_QUEUE]
    )
    plain = workload(pod(), queued_whole=True)
    ranked = replace(plain, parts=(replace(plain.parts[0], pod=pod(priority_class="low")),))
    told = [views.fit(each)[0][1].verdict for each in (plain, replace(plain, queue="gpus"), ranked)]
    assert told == ["RunsNow", "Unknown", "Unknown"]


@pytest.mark.parametrize(
    ("kueue_said", "reason"),
    [
        ("insufficient unused quota for nvidia.com/gpu in flavor a10g, 1 more needed", "WaitsForQuota"),
        ("insufficient quota for nvidia.com/gpu in flavor a10g, request > maximum capacity (8 > 4)", "Unknown"),
        ("", "Unknown"),
    ],
)
def test_without_the_cluster_queue_only_kueue_can_say_that_waiting_will_help(kueue_said, reason):
    work = QueuedWork(namespace=OWN, name="job-tune", owners=(Owner("Job", "tune"),), queue="gpus", message=kueue_said)
    views = Views(
        at_zero(), forbidden=[evidence.CLUSTER_QUEUE], in_project=[evidence.QUEUED_WORK], queues=Queues(work=(work,))
    )
    assert views.why("tune", "Job")[1].reason == reason


def test_the_summary_has_been_checked_against_every_setting_that_the_planner_has():
    """A new field may change where a pod goes. Publish it, or make it a doubt, and then list it here."""
    checked = {
        Pool: """name node_groups group_kind max_nodes min_nodes idle_timeout ready_timeout mode paused replicas_exempt
            node namespaces pod_selector steer consolidate_after hourly_price hourly_prices schedule reservations
            spare_gpus spare_slots group_limits uid generation invalid""",
        Shape: """fingerprint allocatable accelerators devices gpus labels taints daemons mig_profiles slices_as_gpus
            shared one_per_container device_memory sources""",
        Policy: "max_gpus max_hourly_cost max_monthly_cost min_pod_priority",
        Memory: "groups refusals spend health evictions scratch",
    }
    for kind, names in checked.items():
        assert set(kind.__struct_fields__) == set(names.split())


def avoiding(name, selector, key=ZONE, **fields):
    terms = tuple(PodTerm(key, (each,), namespace_selector=()) for each in selector)
    return pod(name, 0, namespace="other", needs={"anti_affinity": terms}, **fields)


MANY = [Requirement(f"k{number}", "Exists") for number in range(5000)]


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [
        (avoiding("gated", [Requirement("a", "DoesNotExist")], gates=("never",)), "RunsNow"),
        (avoiding("many-labels", MANY, node="node"), "RunsNow"),
        (avoiding("another-app", [Requirement("app", "In", ("theirs",))], node="node"), "RunsNow"),
        (avoiding("elsewhere", [Requirement("a", "DoesNotExist")], HOSTNAME, node="worker"), "RunsNow"),
        (avoiding("exclusive", [Requirement("a", "DoesNotExist")], HOSTNAME, node="node"), "Unknown"),
        (avoiding("us-too", [*MANY, Requirement("app", "In", ("ours",))], node="node"), "Unknown"),
        (pod("greedy", 0, namespace="other", node="node", resource="example.com/x"), "RunsNow"),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_another_teams_rules_cost_an_answer_only_where_they_bear_on_it(theirs, verdict):
    ours = pod("ours", 0, labels=FrozenMap({"app": "ours"}), node="worker")
    views = Views(one_node(theirs, ours))
    assert views.fit(workload(pod("new", labels=ours.labels)))[0][1].verdict == verdict
    assert len(views.text) < 5000


def test_a_summary_that_is_too_large_loses_the_pods_of_the_namespace_that_floods_it():
    flood = [pending_pod(f"p{number}", gpus=8, namespace="other", created=1) for number in range(50)]
    views = Views(at_zero(*flood, pending_pod(created=2)))
    summary = with_share(views.summary, views.administrator.snapshot, 5)
    assert sum(len(entry.pods) for entry in summary.verdicts) == 6
    assert ask_about("Pod", "pod", OWN, WaitingAnalysis(views.own, summary, OWN)).reason == "NeedsNewNode"
