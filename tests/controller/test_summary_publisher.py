import random

import msgspec
import pytest
from msgspec.structs import replace

from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.summary import SUMMARY_KEY, decode_summary
from gpu_autoscale.controller import summary_publisher
from gpu_autoscale.controller.summary_publisher import SummaryPublisher
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.storage import Storage, Volume
from gpu_autoscale.planner.plan import plan
from tests import builders
from tests.builders import NOW, pending_pod, pod
from tests.controller.snapshots import one_node


class PublisherHarness:
    """A SummaryPublisher, with an API server that holds one ConfigMap."""

    def __init__(self, enabled=True, text=None):
        self.text, self.writes, self.uptime, self.memory = text, 0, 0, Memory()
        self.queue = WriteQueue("the summary", gap=0)
        self.queue.close()
        self.publisher = SummaryPublisher(
            self, self.queue, kinds.HOME, kinds.SCALER_LEASE, enabled, lambda: self.uptime
        )

    def get(self, path):
        if self.text is None:
            raise ApiError(404, "Not found.")
        return msgspec.json.encode({"data": {SUMMARY_KEY: self.text}})

    def send(self, method, path, body):
        assert (method == "POST") == (self.text is None)
        self.text, self.writes = body["data"][SUMMARY_KEY] or "", self.writes + 1

    def plan(self, snapshot, later=0, flush=True, may_publish=True):
        snapshot, self.uptime = replace(snapshot, memory=self.memory), later
        decided = plan(snapshot, NOW + later)
        self.memory = decided.memory
        self.publisher.publish(snapshot, decided, NOW + later, lambda: may_publish)
        if flush:
            self.queue.run()


def busy(*more_pods):
    snapshot = one_node(pod("running", 3, node="node"), pending_pod("wide", gpus=8), *more_pods, hourly_price=5)
    return replace(snapshot, policy=Policy(max_monthly_cost=10_000))


def test_it_is_written_only_when_it_changes():
    harness = PublisherHarness()
    for later in (0, 1, 30, 600, 3600):
        harness.plan(busy(), later)
    assert harness.writes == 1
    harness.plan(busy(pod("second", node="node")), 3601)
    assert harness.writes == 2


def test_a_new_leader_writes_nothing_that_is_there_already():
    first = PublisherHarness()
    first.plan(busy())
    second = PublisherHarness(text=first.text)
    second.memory = first.memory
    second.plan(busy(), 20)
    assert (second.writes, second.publisher.up_to_date) == (0, True)


def test_one_that_was_deleted_is_made_again():
    harness = PublisherHarness()
    harness.plan(busy())
    harness.text = None
    harness.plan(busy(), summary_publisher.READ_BACK_AFTER)
    assert harness.text


def test_the_lease_vouches_for_it_only_while_it_is_kept_up():
    harness = PublisherHarness()
    harness.plan(busy(), flush=False)
    assert not harness.publisher.up_to_date
    harness.queue.run()
    assert harness.publisher.up_to_date
    harness.plan(busy(), 1, flush=False)
    harness.plan(busy(), 1 + summary_publisher.MAX_LAG, flush=False)
    assert not harness.publisher.up_to_date
    harness.queue.run()
    assert harness.publisher.up_to_date
    harness.publisher.forget()
    assert not harness.publisher.up_to_date
    harness.plan(busy(), 30, may_publish=False)
    assert not harness.publisher.up_to_date


@pytest.mark.parametrize(("before", "after"), [("an earlier summary", ""), (None, None)])
def test_turning_it_off_empties_it_and_makes_none(before, after):
    harness = PublisherHarness(enabled=False, text=before)
    harness.plan(busy())
    assert (harness.text, harness.publisher.up_to_date) == (after, False)


def large_cluster(nodes=1000, groups=20, waiting=2000, volumes=5000):
    """With names as long as OpenShift's, a hundred labels on a node, and no two nodes alike in memory or in use."""
    rng = random.Random(0)
    sets = [f"ml-prod-7xk2p-gpu-g5-12xlarge-us-east-1a-{n}" for n in range(groups)]
    common = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(100)}
    machines, gpu_nodes, pods = [], [], []
    for number in range(nodes):
        name, node_group = (
            f"ip-10-{number // 200}-{number % 200}-123.us-east-2.compute.internal",
            sets[number % groups],
        )
        labels = common | {"nvidia.com/gfd.timestamp": str(number), "example.com/group": node_group}
        gpu_nodes.append(builders.node(name, labels=labels, memory_gib=180 + rng.random()))
        machines.append(builders.machine(f"{node_group}-{number:05}", node_group, node=name, usable_at=NOW - 9000))
        pods.append(pod(f"job-{number}", rng.randint(1, 4), rng.uniform(1, 40), rng.uniform(1, 100), node=name))
    pods += [pending_pod(f"waits-{number}", gpus=4, namespace=f"team-{number % 50}") for number in range(waiting)]
    return Snapshot(
        pools=[builders.pool(f"pool-{n}", [name], max_nodes=nodes // groups) for n, name in enumerate(sets)],
        node_groups=[builders.machine_set(name, replicas=nodes // groups) for name in sets],
        machines=machines,
        nodes=gpu_nodes,
        pods=pods,
        storage=Storage(volumes={f"pvc-{n}": Volume(name=f"pvc-{n}") for n in range(volumes)}),
    )


def test_a_thousand_nodes_take_under_200_kb():
    harness, snapshot = PublisherHarness(), large_cluster()
    harness.plan(snapshot)
    summary = decode_summary(harness.text)
    assert len(harness.text.encode()) < 200_000
    names = {(each.name, each.node_name) for group in summary.groups for each in group.machines}
    assert names == {(each.name, each.node) for each in snapshot.machines}
    assert sum(len(entry.pods) for entry in summary.verdicts) == 2000
