"""`init --prepull`"""

import pytest
import yaml

from gpu_autoscale.model.quantities import GIB
from tests.e2e.rig.hardware import EIGHT_A100S

IMAGE = "registry.example.com/vllm:1"


@pytest.fixture
def world(fixed):
    """With no pool yet."""
    return fixed


@pytest.fixture
def serving(world):
    world.machine_set()
    world.pool("serving")
    return world


def prepull(world, *more):
    """The pod's spec, and the comments as one line."""
    result = world.run("init", "--prepull", IMAGE, *more, "-n", "team")
    assert result.status == 0, result.err
    comments = " ".join(line.removeprefix("# ") for line in result.out.splitlines() if line.startswith("#"))
    return yaml.safe_load(result.out)["spec"]["template"]["spec"], comments


def selectors(spec):
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return [{each["key"]: each["values"][0] for each in term["matchExpressions"]} for term in terms]


def test_it_selects_by_what_a_node_has_when_it_joins_and_asks_for_no_gpu(serving):
    taints = [{"key": "dedicated", "value": "train", "effect": "NoSchedule"}]
    serving.machine_set("large", EIGHT_A100S, node_labels={"team": "train"}, taints=taints)
    serving.pool("training", ["large"])
    serving.node("ours")
    spec, comments = prepull(serving, "other:2", "--prepull", IMAGE)
    by_type = "node.kubernetes.io/instance-type"
    assert selectors(spec) == [{by_type: "g5.12xlarge"}, {by_type: EIGHT_A100S.type, "team": "train"}]
    assert {"dedicated", "nvidia.com/gpu", "node.kubernetes.io/not-ready"} <= {t["key"] for t in spec["tolerations"]}
    assert [each["image"] for each in spec["containers"]] == [IMAGE, "other:2"]
    assert set(spec["containers"][0]["resources"]["limits"]) == {"cpu", "memory"}
    assert "Warning" not in comments
    assert len(selectors(prepull(serving, "--pool", "training")[0])) == 1


def test_other_nodes_that_match_are_named_and_the_advised_label_tells_them_apart(serving):
    serving.machine_set("theirs")
    serving.node("stranger", "theirs")
    serving.node("fenced-off", None, taints=[{"key": "theirs", "effect": "NoSchedule"}])
    _, comments = prepull(serving)
    assert "would pull the images too: stranger." in comments
    assert "MachineSet theirs would" in comments
    assert "gpu-autoscale.io/pool: serving" in comments
    template = serving.find("MachineSet", "whole")["spec"]["template"]["spec"]
    template["metadata"] = {"labels": {"gpu-autoscale.io/pool": "serving"}}
    assert "Warning" not in prepull(serving)[1]


def test_a_machine_set_that_nothing_selects_never_becomes_every_node(world):
    node_group = world.machine_set()
    node_group["spec"]["template"]["spec"]["providerSpec"] = {"value": {"kind": "VSphereMachineProviderSpec"}}
    world.pool()
    result = world.run("init", "--prepull", IMAGE, "-n", "team")
    assert (result.status, result.out) == (2, "")
    assert "gpu-autoscale.io/pool: tuning" in result.err


def test_a_small_disk_is_judged_by_the_images_real_size_where_a_node_has_it(serving):
    provider = serving.find("MachineSet", "whole")["spec"]["template"]["spec"]["providerSpec"]["value"]
    provider["blockDevices"] = [{"ebs": {"volumeSize": 50}}]
    assert "may be too small. Of its 50 GiB" in prepull(serving)[1]
    serving.find("Node", "worker")["status"]["images"] = [{"names": [IMAGE], "sizeBytes": 2 * GIB}]
    assert "too small" not in prepull(serving)[1]


def test_a_private_image_goes_only_where_no_other_team_can_run_it(world):
    for name, namespaces in {"own": ["team"], "shared": ["team", "rival"], "theirs": ["rival"]}.items():
        world.machine_set(name, node_labels={"pool": name})
        world.pool(name, [name], wakeFor={"namespaces": namespaces})

    def refusal(*flags, image=IMAGE):
        return world.run("init", "--prepull", image, *flags).err

    spec, comments = prepull(world, "--pull-secret", "quay")
    assert [name for name in ("own", "shared", "theirs") if f"['{name}']" in str(spec)] == ["own"]
    assert "other teams use them too: shared" in comments
    assert "['shared']" in str(prepull(world, "--pull-secret=quay", "--pool=shared")[0])
    assert "['theirs']" in str(prepull(world)[0])
    assert "kept for other teams" in refusal("-nteam", "--pull-secret=quay", "--pool=theirs")
    internal = "image-registry.openshift-image-registry.svc:5000/{}/model"
    assert "kept for other teams" in refusal("-nthird", image=internal.format("third"))
    assert refusal("-nthird", image=internal.format("redhat-ods-applications")) == ""
    world.machine_set("twin", node_labels={"pool": "own"})
    assert "would reach other nodes" in refusal("-nteam", "--pull-secret=quay")


def test_pull_secrets_are_named_with_a_warning(serving):
    spec, comments = prepull(serving, "--pull-secret", "quay", "--pool", "serving")
    assert spec["imagePullSecrets"] == [{"name": "quay"}]
    assert "Warning: a private image is open to other pods" in comments


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (f"--prepull {IMAGE}", "needs -n"),
        ("--prepull docker://vllm -n team", "not an image reference"),
        (f"--prepull {IMAGE} -n team --pool typo", "no pool typo"),
        (f"--prepull {IMAGE} -n team --pull-secret My_Secret", "not a valid name"),
        (f"--prepull {IMAGE} -n team --stock", "--prepull"),
        (IMAGE, "--prepull"),
        ("--pull-secret quay", "--prepull"),
    ],
)
def test_flags_that_make_no_sense(serving, flags, said):
    result = serving.run("init", *flags.split())
    assert (result.status, said in result.err) == (2, True), result.err
