import pytest
import yaml

from tests.e2e.rig.hardware import EIGHT_A100S, GPU, MIG_CONFIG, ONE_GPU
from tests.world import job, run

VERSIONS = pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])


@VERSIONS
def test_init_shares_out_the_pools_and_doctor_agrees(world, version):
    world.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"})
    world.pool("serving", ["mig"], maxNodes=1)
    world.flavor("unused")["apiVersion"] = f"kueue.x-k8s.io/{version}"
    made = list(yaml.safe_load_all(world.run("init", "--kueue", "--teams", "a,b,c").out))
    assert {each["apiVersion"] for each in made} == {f"kueue.x-k8s.io/{version}"}
    assert [each["kind"] for each in made] == ["ResourceFlavor"] + ["ClusterQueue", "LocalQueue"] * 3
    queues = [each["spec"] for each in made if each["kind"] == "ClusterQueue"]
    assert all(queue["cohort" if version == "v1beta1" else "cohortName"] == "gpus" for queue in queues)
    tuning = [f for queue in queues for f in queue["resourceGroups"][0]["flavors"]]
    shares = [(r["nominalQuota"], r["borrowingLimit"]) for f in tuning for r in f["resources"] if r["name"] == GPU]
    assert shares == [("6", "10"), ("5", "11"), ("5", "11")]
    world.objects += made
    assert world.findings() == {}


@pytest.mark.parametrize("gpus", [1, 2, 4])
def test_whatever_fits_some_pool_runs_through_its_queues(world, gpus):
    world.machine_set("single", ONE_GPU)
    world.pool("notebooks", ["single"])
    world.objects += yaml.safe_load_all(world.run("init", "--kueue", "--teams", "team").out)
    new = job("tune", gpus, labels={"kueue.x-k8s.io/queue-name": "gpus"})
    new["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = "10Gi"
    assert world.fit(new)[0]["verdict"] == "AfterScaleUp"


@pytest.mark.parametrize("flags", [["--kueue"], ["--teams", "a"], ["--kueue", "--teams", "A B"]])
def test_init_refuses_teams_that_make_no_sense(flags):
    result = run("init", *flags)
    assert result.status == 2
    assert "--teams" in result.err
