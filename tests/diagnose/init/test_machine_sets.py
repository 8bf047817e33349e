"""`init --gpu` and `--prices`, and `doctor` on GPU MachineSets."""

import re

import pytest
import yaml

from gpu_autoscale.catalog.accelerators import vendors
from gpu_autoscale.catalog.instances import architecture, instance_types
from tests.workers import ARM, CLUSTER, ZONES, worker
from tests.world import World, job, run


def with_workers(folder, platform="AWS", **changes):
    world = World(folder)
    for zone in ZONES[platform]:
        world.add(worker(platform, zone, **changes))
    return world


def printed(world, *flags):
    result = world.run("init", *flags)
    assert result.status == 0, result.err
    *sets, pool = yaml.safe_load_all(result.out)
    return sets, pool


def spec_of(machine_set):
    return machine_set["spec"]["template"]["spec"]["providerSpec"]["value"]


def types_of(sets):
    return sorted({next(filter(None, map(spec_of(s).get, ("instanceType", "vmSize", "machineType")))) for s in sets})


@pytest.mark.parametrize(
    ("platform", "flags", "types"),
    [
        ("AWS", "--gpu-memory 80GB", ["p4de.24xlarge", "p5.48xlarge", "p5.4xlarge"]),
        ("AWS", "--gpu-memory 24GB --gpus-per-node 1", ["g5.2xlarge", "g6.2xlarge"]),
        ("AWS", "--gpu nvidia-l40s", ["g6e.2xlarge", "g6e.48xlarge"]),
        ("Azure", "--gpu A100-80GB --gpus-per-node 1", ["Standard_NC24ads_A100_v4"]),
        ("GCP", "--gpu T4", ["n1-standard-32", "n1-standard-8"]),
        ("GCP", "--gpu H100", ["a3-highgpu-8g"]),
        ("GCP", "--gpu H100 --spot", ["a3-highgpu-1g", "a3-highgpu-8g"]),
    ],
)
def test_it_takes_a_small_and_a_large_node_in_each_zone(tmp_path, platform, flags, types):
    sets, pool = printed(with_workers(tmp_path, platform), *flags.split())
    assert (types_of(sets), len(sets)) == (types, 2 * len(types))
    assert pool["spec"]["machineSets"] == [each["metadata"]["name"] for each in sets]
    assert (pool["spec"]["mode"], {each["spec"]["replicas"] for each in sets}) == ("Advise", {0})


@pytest.mark.parametrize("platform", ZONES)
def test_every_type_passes_doctor_and_takes_a_pod(tmp_path, platform):
    known = [each for (cloud, _), each in instance_types().items() if cloud == platform and each.model]
    for each in known:
        arm = architecture(platform, each.name) == "arm64"
        assert arm == ("arm64" in each.labels.values()), each.name
        world = with_workers(tmp_path, platform, **ARM[platform] if arm else {})
        result = world.run("init", "--gpu", each.name, "--zones", ZONES[platform][0])
        checked = run("doctor", "-f", "-", stdin=result.out)
        assert (result.status, checked.status) == (0, 0), (each.name, result.err, checked.out)

        machine_set, pool = yaml.safe_load_all(result.out)
        assert re.fullmatch("[a-z][-a-z0-9]{0,55}[a-z0-9]", machine_set["metadata"]["name"])
        world.add(machine_set)
        world.add(pool | {"spec": pool["spec"] | {"mode": "Scale"}})
        work = job("train", cpu="100m", tolerations=[{"operator": "Exists"}])
        resource = vendors()[each.model.vendor].resource
        work["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {resource: 1}}
        assert world.run("fit", "-f", "-", stdin=yaml.safe_dump(work)).status == 0, each.name


def test_nothing_that_marks_the_workers_comes_along(tmp_path):
    world, marked = World(tmp_path), worker("AWS", "us-east-1a", spotMarketOptions={}, capacityReservationId="cr-1")
    marked["metadata"] |= {
        "labels": {"hive.openshift.io/managed": "true"},
        "annotations": {"argocd.argoproj.io/x": "y"},
    }
    marked["spec"]["template"]["spec"] |= {"taints": [{"key": "ours", "effect": "NoSchedule"}]}
    world.add(marked)
    text = yaml.safe_dump(printed(world, "--gpu", "L4", "--disk", "500GB")[0])
    assert not re.search("hive|argocd|ours|spot|Reservation", text)
    assert "volumeSize: 500" in text


def test_a_second_run_prints_only_what_is_missing_and_a_namesake_is_avoided(tmp_path):
    world = with_workers(tmp_path)
    (first, second), pool = printed(world, "--gpu", "g5.xlarge")
    world.add(first)
    assert printed(world, "--gpu", "g5.xlarge") == ([second], pool)
    world.add(worker("AWS", "us-east-1b", name=second["metadata"]["name"]))
    assert printed(world, "--gpu", "g5.xlarge")[0][0]["metadata"]["name"] == f"{CLUSTER}-g5-xlarge-1b-2"


SECURE_BOOT = {"shieldedInstanceConfig": {"secureBoot": "Enabled"}}


@pytest.mark.parametrize(
    ("platform", "changes", "flags", "words"),
    [
        ("AWS", ARM["AWS"], "--gpu L4", "the boot image is for arm64"),
        ("AWS", {"tags": [{"name": "red-hat-managed", "value": "true"}]}, "--gpu L4", "ROSA"),
        ("AWS", {"ami": {}}, "--gpu L4", "names no boot image"),
        ("AWS", {}, "--gpu L4 --zones us-east-1f", "Choose from: us-east-1a, us-east-1b"),
        ("AWS", {}, "--gpu L4 --mig all-1g.10gb", "has no MIG"),
        ("AWS", {}, "--gpu H100 --mig all-1g.5gb", "It has all-1g.10gb"),
        ("AWS", {}, "--gpu-memory 900GB", "Lower --gpu-memory"),
        ("AWS", {}, "--gpu-memory 80", "with a unit"),
        ("AWS", {}, "--spot", "Give --gpu"),
        ("Azure", {"image": {"resourceID": "/images/prod"}}, "--gpu A100", "Generation 2"),
        ("GCP", SECURE_BOOT, "--gpu L4", "Secure Boot"),
    ],
)
def test_it_prints_nothing_that_would_fail(tmp_path, platform, changes, flags, words):
    result = with_workers(tmp_path, platform, **changes).run("init", *flags.split())
    assert (result.status, result.out) == (2, "")
    assert words in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("platform", "changes", "found"),
    [
        ("AWS", {"instanceType": "g5g.xlarge"}, {"WrongArchitecture"}),
        ("Azure", {"vmSize": "Standard_NC24ads_A100_v4", "image": {"sku": "aro_412"}}, {"WrongImageGeneration"}),
        ("GCP", {"machineType": "a3-ultragpu-8g", **SECURE_BOOT}, {"LiveMigration", "WrongDiskType", "SecureBoot"}),
        ("GCP", {"machineType": "g2-standard-8", "preemptible": True, "onHostMaintenance": ""}, {"SpotRestarts"}),
    ],
)
def test_doctor_holds_a_copied_worker_to_the_same_rules(tmp_path, platform, changes, found):
    world = with_workers(tmp_path, platform)
    world.add(worker(platform, ZONES[platform][0], name="by-hand", replicas=0, **changes))
    assert {each["id"] for each in world.run("doctor", "-o", "json").json["findings"]} == found | {"PoolNotTainted"}


def test_doctor_names_a_type_that_the_provider_does_not_know(tmp_path):
    world = World(tmp_path)
    world.machine_set()
    said = "Failed to set autoscaling from zero annotations, instance type unknown"
    world.event("whole", "FailedUpdate", said, kind="MachineSet", namespace="openshift-machine-api")
    assert "knows no instance type g5.12xlarge" in " ".join(world.run("doctor").out.split())


SKYPILOT_GCP = """InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region,AvailabilityZone
n1-standard-8,,,0.38,0.08,us-central1,us-central1-a
a2-highgpu-1g,,,0.74,0.3,us-central1,us-central1-a
,T4,1.0,0.35,0.14,us-central1,us-central1-a
,A100,1.0,2.93,1.1,us-central1,us-central1-a
,A100-80GB,1.0,3.93,1.5,us-central1,us-central1-a
"""
GPUHUNT = """instance_name,location,price,gpu_count,gpu_name,spot
n1-standard-8,us-central1-a,0.38,0,,False
n1-standard-8,us-central1-a,0.73,1,T4,False
n1-standard-8,us-central1-a,0.22,1,T4,True
n1-standard-8,us-central1-a,2.86,1,V100,False
"""


@pytest.mark.parametrize(
    ("platform", "text", "flags", "price"),
    [
        ("AWS", "Our prices\nInstance type;Price\ng5.xlarge;1,01 €\n", "--gpu g5.xlarge", 1.01),
        ("AWS", "InstanceType,Region,Price\ng5.xlarge,eu-west-1,2\ng5.xlarge,us-east-1,1\n", "--gpu g5.xlarge", 1),
        ("AWS", "InstanceType,Price,SpotPrice\ng5.xlarge,1,0.4\ng5.xlarge,1,0.5\n", "--gpu g5.xlarge --spot", 0.5),
        ("AWS", "InstanceType,Price\ng5.xlarge,1\n", "--gpu g5.xlarge --spot", None),
        ("AWS", "InstanceType,Region,Price\ng5.xlarge,eu-west-1,2\n", "--gpu g5.xlarge", None),
        ("GCP", SKYPILOT_GCP, "--gpu T4 --gpus-per-node 1", 0.73),
        ("GCP", SKYPILOT_GCP, "--gpu a2-highgpu-1g", 3.67),
        ("GCP", GPUHUNT, "--gpu T4 --gpus-per-node 1", 0.73),
        ("GCP", GPUHUNT, "--gpu T4 --gpus-per-node 1 --spot", 0.22),
        ("GCP", GPUHUNT, "--gpu P100 --gpus-per-node 1", None),
    ],
)
def test_prices(tmp_path, platform, text, flags, price):
    (tmp_path / "prices.csv").write_text(text)
    sets, pool = printed(with_workers(tmp_path, platform), *flags.split(), "--prices", str(tmp_path / "prices.csv"))
    assert pool["spec"].get("hourlyPrices", {}).get(sets[0]["metadata"]["name"]) == price


def test_each_machine_autoscalers_maximum_is_carried_over(tmp_path):
    world = World(tmp_path)
    for name, zone, most in (("a", "us-east-1a", 1), ("b", "us-east-1b", 4)):
        world.machine_set(name, zone=zone)
        world.autoscaler(name, most=most)
    assert printed(world)[1]["spec"]["groups"] == {"a": {"maxNodes": 1}, "b": {"maxNodes": 4}}


def test_why_and_fit_name_a_groups_own_limit(tmp_path):
    world = World(tmp_path)
    world.machine_set()
    world.pool(groups={"whole": {"maxNodes": 1}})
    world.node("gpu-1")
    world.pod("running", 4, node="gpu-1")
    world.pod("tune", 4)
    assert world.ask("why", "tune", "-n", "team")["reason"] == "GroupAtMaximum"
    assert world.run("fit", "-f", "-", stdin=yaml.safe_dump(job("next"))).out.startswith("Waits")
