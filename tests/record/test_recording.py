"""What is recorded of a simulated cluster, and what the commands make of it."""

import csv
import io

import msgspec
import pytest

from gpu_autoscale.codec.ours.record import part_object
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.record.entries import DAY, HOUR, decode_part
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.cloud import SimulatedCloud
from gpu_autoscale.simulator.cluster.hardware import Fault
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.replay.config import NodeType
from tests import builders
from tests.builders import NOW
from tests.record.rig import RecordingScaler
from tests.world import run

SLICE = "nvidia.com/mig-1g.10gb"


class Night:
    def __init__(self, folder):
        self.cluster = cluster = SimulatedCluster(NOW, 0)
        self.clock, self._file = cluster.clock, folder / "record.json"
        Scheduler(cluster, packing=False)
        self.workloads = Workloads(cluster)
        types = [NodeType(name=name, gpus=4) for name in ("east", "west")]
        self.cloud = SimulatedCloud(cluster, {each.name: each.hardware(600) for each in types})
        for each in types:
            cluster.node_groups.put(each.node_group())
        cluster.pools.put(builders.pool(node_groups=("east", "west"), hourly_price=8, idle_timeout=300))
        self.scaler = RecordingScaler(cluster)
        self.recording = self.scaler.recording

    def submit(self, name, at=0, hours=1, **fields):
        self.workloads.submit(builders.pod(name, owner=Owner("Job", name), **fields), NOW + at, hours * HOUR)

    def until(self, seconds):
        self.clock.run_until(NOW + seconds)
        return self.recording.shelf.record(self.clock.now)

    def ask(self, *arguments):
        items = [part_object(name, data, closed=True) for name, data in self.recording.shelf.objects.items()]
        self._file.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
        return run(*arguments, "--snapshot", self._file)


@pytest.fixture
def night(tmp_path):
    return Night(tmp_path)


def test_the_timeline_of_a_pod_that_met_a_stock_out(night):
    night.cloud.fault_for = lambda machine: Fault.STOCK_OUT if machine.node_group == "east" else None
    night.submit("tune", gpus=3)
    night.until(2 * HOUR)
    own = night.ask("history", "job/tune", "-n", "team", "-o", "json").json
    assert [each["reason"] for each in own["items"]][-2:] == ["Started", "Ended"]
    assert any("capacity" in each["message"] for each in own["items"])
    assert (own["gpuHours"], own["cost"]) == pytest.approx((3, 6), abs=0.02)
    node = {e["reason"]: e["message"] for e in night.ask("history", "node/west-1", "-o", "json").json["items"]}
    assert node["Added"] == "gpu-autoscale added it to west of pool tuning, at 8 an hour, for team/tune"
    assert node["Usable"].startswith("usable after 10 min (Provisioning 4 min") and "idle" in node["Deleting"]


def test_nothing_is_written_while_nothing_changes(night):
    night.submit("tune", hours=100)
    night.until(HOUR)
    writes = night.recording.shelf.writes
    for hour in range(2, 20):
        night.until(hour * HOUR)
        night.scaler.run_once()
    assert night.recording.shelf.writes == writes


def test_the_statement_shares_out_idle_and_boot_time(night):
    night.submit("big", gpus=3)
    night.submit("small", namespace="other")
    night.until(2 * HOUR)
    report = night.ask("report", "-o", "json").json
    assert report["cost"] == pytest.approx(8 * night.cloud.billed_gpu_hours() / 4, abs=0.02)
    team, other = report["namespaces"]
    assert (team["usedCost"], other["usedCost"], report["unassignedCost"]) == pytest.approx((6, 2, 0), abs=0.02)
    assert team["sharedCost"] == pytest.approx(3 * other["sharedCost"], abs=0.03) and team["sharedCost"] > 1
    assert "saved nothing" in report["simulated"][0]["message"]
    rows = list(csv.DictReader(io.StringIO(night.ask("report", "-o", "csv").out)))
    assert [float(each["cost"]) for each in rows] == [team["cost"], other["cost"]]


def test_what_changed_names_the_workload(night):
    night.submit("usual")
    night.submit("usual-too", at=DAY + 3 * HOUR)
    night.submit("sweep", at=DAY + 6 * HOUR, gpus=4, hours=10)
    night.until(2 * DAY)
    changes = night.ask("report", "--last", "1d", "--no-replay", "-o", "json").json["changes"]
    assert changes["workloads"][0]["name"] == "team Job/sweep" and changes["pools"][0]["cost"] > 80


def test_a_machine_on_both_sides_of_a_gap_is_charged_through_it(night):
    night.submit("tune", hours=100)
    night.until(HOUR)
    night.recording.kill()
    night.until(5 * HOUR)
    night.scaler.run_once()
    assert night.until(6 * HOUR).gaps == [(NOW + HOUR, NOW + 5 * HOUR)]
    report = night.recording.shelf.statement(NOW, NOW + 6 * HOUR)
    assert report.cost == pytest.approx(48, abs=0.02) and "No leader recorded for 4 h" in report.notes[-1]


def test_a_new_price_applies_from_then_on(night):
    night.submit("tune", hours=100)
    night.until(HOUR)
    night.cluster.pools.change("tuning", hourly_price=1)
    night.until(2 * HOUR)
    assert night.recording.shelf.statement(NOW, NOW + 2 * HOUR).cost == pytest.approx(9, abs=0.02)


def test_a_pod_that_came_and_went_between_two_plans_counts_once(night):
    night.cloud.start_with("east", 1)
    night.until(10)
    brief = builders.pod("brief", node="east-1", created=NOW + 10, started=NOW + 10)
    recorder, snapshot = night.recording.recorder, night.cluster.snapshot(night.scaler.memory)
    seen = [recorder.see(snapshot, night.scaler.last_plan, NOW + at, [brief]) for at in (11, 12)]
    assert [[(each.name, each.end) for each in changed if each.namespace] for changed in seen] == [
        [("brief", NOW + 11)],
        [],
    ]


@pytest.mark.parametrize(
    ("resource", "offered", "labels", "part"),
    [
        (GPU, 16, {"nvidia.com/gpu.count": "4", "nvidia.com/gpu.replicas": "4"}, 1 / 4),
        (SLICE, 28, {"nvidia.com/gpu.count": "4", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, 1 / 7),
    ],
)
def test_a_share_or_a_slice_is_its_part_of_a_gpu(night, resource, offered, labels, part):
    night.cluster.nodes.put(builders.node("cut", gpus=offered, resource=resource, labels=labels))
    night.submit("small", resource=resource, needs={"node_selector": builders.FrozenMap(labels)})
    assert night.until(60).pods[0].gpus == pytest.approx(part, abs=1e-4)


def test_a_projects_copy_has_only_its_own_pods_and_no_money(night):
    night.cluster.pools.change("tuning", max_nodes=1)
    night.submit("private-job", namespace="private-team", gpus=4)
    night.submit("mine", at=5, gpus=4)
    night.until(3 * HOUR)
    recorder = night.recording.recorder
    copy = decode_part(recorder.copies.of(("team", ""), recorder.keeper.head))
    [mine] = copy.pods
    assert "PoolAtMaximum" in [each.reason for each in mine.waits] and mine.price is None
    assert "private-" not in repr(copy) and not copy.machines


def test_names_stay_text_in_the_page_and_the_spreadsheet(night, tmp_path):
    night.submit("tune", namespace="=<b>x")
    night.until(2 * HOUR)
    assert "\n'=<b>x," in night.ask("report", "-o", "csv", "--html", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert "=&lt;b&gt;x" in page and "<b>x" not in page


def test_simulate_takes_the_record(night):
    night.submit("tune")
    night.submit("again", at=3 * HOUR)
    night.until(5 * HOUR)
    assert night.ask("simulate", "--record", "1d", "-o", "json").json["jobs"] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--month", "January"], "like 2027-01"), (["--month", "2099-01"], "has not begun"), (["--last", "0s"], "zero")],
)
def test_a_period_that_makes_no_sense(night, arguments, words):
    night.until(60)
    result = night.ask("report", *arguments)
    assert result.status == 2 and words in result.err
