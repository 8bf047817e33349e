import json

import pytest
import yaml
from click.testing import CliRunner

from gpu_autoscale.cli import progress
from gpu_autoscale.cli.main import cli
from gpu_autoscale.codec.ours.pools import decode_pool
from gpu_autoscale.model.errors import UserError

JOBS = "name,submit_seconds,run_seconds,gpus,cpu_milli,memory_mib\na,0,3600,2,4000,8192\nb,9000,600,1,4000,8192\n"


def gpu_pool(name="tuning", sets=("east",), **spec):
    spec = {"machineSets": list(sets), "maxNodes": 4, **spec}
    return {"apiVersion": "gpu-autoscale.io/v1alpha1", "kind": "GPUPool", "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def simulate(tmp_path):
    def run(*arguments, jobs=JOBS, pools=None):
        (tmp_path / "jobs.csv").write_text(jobs)
        (tmp_path / "pools.yaml").write_text(yaml.safe_dump_all(pools or []))
        files = [str(tmp_path / "jobs.csv"), *(["--pools", str(tmp_path / "pools.yaml")] if pools else [])]
        result = CliRunner().invoke(cli, ["simulate", *files, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def report(result):
    return json.loads(result.stdout)


def test_with_no_file_it_replays_a_history_labelled_as_made_up():
    result = CliRunner().invoke(cli, ["simulate"])
    assert result.exit_code == 0 and "made up" in result.stderr
    assert result.stdout.startswith("Simulated: 420 jobs") and "less than stock" in result.stdout


def test_json_has_the_floor_and_each_policy(simulate):
    found = report(
        simulate("--node", "gpus=4,cpu=47.5,memory=180Gi,price=6", "--boot", "5m", "--until", "1d", "-o", "json")
    )
    assert found["floorGpuHours"] == pytest.approx(4 * 4200 / 3600, abs=0.01)
    assert {name: each["meanWaitSeconds"] for name, each in found["policies"].items()} == {
        "gpu-autoscale": 301,
        "stock": 330,
        "fixed": 0,
    }
    assert (found["policies"]["fixed"]["billedGpuHours"], found["policies"]["fixed"]["cost"]) == (96, 144)


def test_jobs_that_fit_no_node_are_reported_as_text(simulate):
    jobs = JOBS + "wide\x1b[2J,5,60,16,0,0\nhungry,5,60,1,900000,0\ncpu-only,5,60,0,1000,0\nlate,99999,60,1,0,0\n"
    shown = simulate("--until", "1d", jobs=jobs).stdout
    assert "no node fits: 3 jobs" in shown and "asks for 16 GPUs" in shown and "after --until: 1 job" in shown
    assert "\x1b" not in shown
    assert len(report(simulate("-o", "json", jobs=jobs))["unfitJobs"]) == 3


def test_a_history_that_fits_nothing_still_gets_an_answer(simulate):
    jobs = "submit_seconds,run_seconds,gpus\n0,60,16\n"
    assert "no node fits: 1 job" in simulate(jobs=jobs).stdout
    assert "no node fits: 1 job" in simulate("--sweep", jobs=jobs).stdout


def test_pools_bring_their_settings_and_advice_is_replayed_as_action(simulate):
    node = {"allocatable": {"nvidia.com/gpu": 2, "cpu": 20}}
    pools = [gpu_pool(mode="Advise", idleTimeout="3h", hourlyPrice=3, node=node)]
    pools += [gpu_pool("serving", ["mig"], node={"allocatable": {"nvidia.com/mig-1g.5gb": 7}})]
    result = simulate("-o", "json", pools=pools)
    ours = report(result)["policies"]["gpu-autoscale"]
    assert ours["machinesBought"] == 1 and ours["cost"] == pytest.approx(1.5 * ours["billedGpuHours"], abs=0.02)
    assert "no whole GPUs: mig" in result.stderr


def test_a_pools_nodes_come_from_its_machine_set_or_from_the_flag(simulate):
    provider = {"kind": "AWSMachineProviderConfig", "instanceType": "g5.12xlarge"}
    node_group = {
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineSet",
        "metadata": {"name": "east"},
        "spec": {"template": {"spec": {"providerSpec": {"value": provider}}}},
    }
    pools = [gpu_pool(sets=["east", "west", "north"]), node_group]
    found = report(simulate("--node", "gpus=1", "--node", "name=north,gpus=2", "-o", "json", pools=pools))
    assert {each["name"]: each["gpus"] for each in found["nodes"]} == {"east": 4, "west": 1, "north": 2}


def test_the_sweep_shows_a_table_a_chart_and_a_pool_that_can_be_applied(simulate):
    shown = simulate("--sweep", "--node", "gpus=8,price=40", "--max-wait", "1m").stdout
    assert "recommended" in shown and "as given" in shown and "+-----" in shown and "an assumed size" in shown
    pool = decode_pool(json.dumps(yaml.safe_load(shown[shown.index("apiVersion") :])).encode())
    assert (pool.invalid, pool.min_nodes, dict(pool.hourly_prices)) == ("", 1, {"gpu-x8-quarter": 10})


def test_the_sweep_keeps_the_rest_of_the_users_pool(simulate):
    found = report(simulate("--sweep", "--node", "gpus=3", "-o", "json", pools=[gpu_pool(mode="Advise", steer=False)]))
    assert found["pool"] == gpu_pool(mode="Advise", steer=False, minNodes=0, idleTimeout="2m")
    assert len(found["trials"]) == 12


def test_consolidation_reports_evictions_and_lost_work_for_each_policy(simulate):
    jobs = "submit_seconds,run_seconds,gpus\n0,1000,7\n0,36000,1\n700,36000,1\n"
    flags = ("--consolidate-after", "1h", "--checkpoint-every", "0", "--restart-time", "6m")
    policies = report(simulate(*flags, "-o", "json", jobs=jobs))["policies"]
    moves = {name: (each["evictions"], each["lostGpuHours"]) for name, each in policies.items()}
    assert (moves["gpu-autoscale"], moves["stock"], moves["fixed"]) == ((1, 0.1), (1, 0.1), (0, 0))
    assert "EVICTIONS" in simulate(*flags, jobs=jobs).stdout and "EVICTIONS" not in simulate(jobs=jobs).stdout
    from_file = simulate("--node", "gpus=8", "-o", "json", jobs=jobs, pools=[gpu_pool(consolidateAfter="1h")])
    assert report(from_file)["policies"]["gpu-autoscale"]["evictions"] == 1


def test_an_image_pull_is_waited_for_unless_it_is_begun_early(simulate):
    def wait(*flags):
        return report(simulate("--image-pull", "5m", *flags, "-o", "json"))["policies"]["stock"]["meanWaitSeconds"]

    assert wait() - wait("--pre-pull") == 300


def test_the_sweep_says_when_nothing_is_worth_changing(simulate):
    shown = simulate("--sweep", "--consolidate-after", "1h", jobs="submit_seconds,run_seconds,gpus\n0,200000,8\n")
    assert "Recommended: change nothing" in shown.stdout and "consolidateAfter: 1h" in shown.stdout


def test_a_long_run_shows_progress_apart_from_the_result(simulate, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    result = simulate("-o", "json")
    assert result.stderr.startswith("Replaying: ") and report(result)["jobs"] == 2


@pytest.mark.parametrize(
    ("arguments", "pools", "message"),
    [
        (["--node", "gpu=8"], None, "no field 'gpu'"),
        (["--node", "cpu=8"], None, "needs gpus="),
        (["--node", "gpus=0"], None, "no node has gpus=0"),
        (["--node", "gpus=1.5"], None, "no node has gpus=1.5"),
        (["--node", "gpus=8,memory=1024"], None, "no node has memory=1024"),
        (["--node", "gpus=8,memory=1TBs"], None, "--node memory: '1TBs' is not a quantity"),
        (["--node", "gpus=8,name=a", "--node", "gpus=4,name=a"], None, "the name a"),
        (["--until", "0"], None, "Give a later --until"),
        (["--boot", "10d"], None, "--boot is longer than 1d"),
        (["--consolidate-after", "0"], None, "--consolidate-after is zero"),
        (["--checkpoint-every", "5m"], None, "Add --consolidate-after"),
        (["--pre-pull"], None, "Add --image-pull"),
        (["--image-pull", "5d"], None, "--image-pull is longer than 1d"),
        (["--max-wait", "1m"], None, "is for --sweep"),
        ([], [gpu_pool()], "MachineSet east are not described"),
        ([], [gpu_pool(idleTimeout="soon")], "GPUPool tuning: idleTimeout"),
        ([], [gpu_pool(idleTimout="1h")], "has no field 'idleTimout'"),
        ([], [gpu_pool(), gpu_pool("other")], "MachineSet east twice"),
        (["--node", "gpus=8,name=west"], [gpu_pool()], "No pool has a MachineSet west"),
        (["--node", "gpus=8", "--boot", "30m"], [gpu_pool()], "Raise its readyTimeout"),
        (["--node", "gpus=8", "--sweep"], [gpu_pool(), gpu_pool("other", ["west"])], "tunes one pool"),
    ],
)
def test_bad_input_gets_its_cause(simulate, arguments, pools, message):
    with pytest.raises(UserError) as raised:
        simulate(*arguments, pools=pools)
    assert message in str(raised.value)
