"""The files and commands of docs/recipes.md as they are written, and what a user without cluster rights is told.

The recipes share one cluster. No KServe, notebook or Argo CD controller runs, so the test does what each would.
"""

import json
import re

import yaml

from gpu_autoscale.codec.ours.summary import FRESH_ANNOTATION, SUMMARY_NAME
from gpu_autoscale.model.machines import INTERRUPTIBLE
from tests.e2e.rig import objects
from tests.e2e.rig.hardware import FOUR_GPUS, ONE_GPU
from tests.e2e.rig.scaler import NAME
from tests.e2e.test_docs import Reader
from tests.tools import ROOT, until

PAGE = (ROOT / "docs/recipes.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!^## )(?s:.))*)", PAGE, re.MULTILINE))
FILES = dict(re.findall(r"^```yaml\n# (\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))


def commands_of(title):
    blocks = re.findall(r"^```shell\n(.*?)^```", SECTIONS[title], re.MULTILINE | re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


def serve_a_model(cluster, reader):
    story = cluster.story("serving")
    story.machine_set(instance=ONE_GPU)
    _, doctor, fit, _ = map(reader.types, commands_of("Serve a model from zero"))
    assert "ProgressDeadlineTooShort" not in doctor
    assert fit.startswith("AfterScaleUp: InferenceService granite (1 pod, 1 GPU)")
    predictor = cluster.plane.get("InferenceService", "granite", "serving")["spec"]["predictor"]
    story.create("Pod", "granite", spec={key: predictor[key] for key in ("containers", "nodeSelector", "tolerations")})
    story.until_running("granite")
    story.edit_pool(idleTimeout="1s")
    story.finish("granite")
    story.until_machines(0)
    assert story.machines_created() == {"a": 1}


def start_a_notebook(cluster, reader):
    """Its owner may only read their project. The node was on its way for the spare slot before the notebook came."""
    story, plane = cluster.story("notebooks"), cluster.plane
    hardware = story.machine_set(instance=ONE_GPU, stops_before="driver")
    apply, why = commands_of("Notebooks")
    reader.types(apply)
    story.until_stages(Driver=1)
    notebook = story.create("Notebook", "analysis", spec={"template": {"spec": story.pod_spec()}})
    metadata = {
        "name": "analysis-0",
        "namespace": story.name,
        "ownerReferences": [objects.owner(notebook, "kubeflow.org/v1")],
    }
    plane.create({"kind": "Pod", "metadata": metadata, "spec": story.pod_spec()})
    assert "is installing its driver" in story.until_event("TriggeredScaleUp", about="analysis-0")

    plane.create({"kind": "ServiceAccount", "metadata": {"name": "owner", "namespace": story.name}})
    role = ("--clusterrole=system:aggregate-to-view", "--serviceaccount=notebooks:owner", "-n", story.name)
    plane.kubectl("create", "rolebinding", "owner", *role)
    as_owner = f" --kubeconfig={plane.kubeconfig('owner', plane.token_of('owner', story.name), story.name)}"

    def told():
        answer = json.loads(reader.types(f"{why} -o json{as_owner}"))
        return answer["reason"] != "Unknown" and answer

    answer = until("the summary to have the pod", told)
    assert (answer["reason"], answer["notes"]) == ("NodeOnItsWay", [])
    assert "notebooks" in reader.types(f"oc gpu-autoscale status{as_owner}")
    hardware.stops_before = None
    story.until_running("analysis-0")
    story.until("the next spare slot", lambda: story.stages() == {"Usable": 1, "Idle": 1})
    return as_owner


def fall_back_from_spot(cluster, reader):
    story = cluster.story("batch")
    spot = story.machine_set("spot", labels={INTERRUPTIBLE: ""}, provider={"spotMarketOptions": {}})
    story.machine_set("on-demand")
    reader.types(*commands_of("Spot, with on-demand as the fallback"))
    # One after the other: the scheduler gives a pod that may run on either whichever node is usable first.
    assert story.run("cheap", 4).startswith("batch-spot")
    story.submit("careful", 4, **yaml.safe_load(FILES["on-demand-only.yaml"]))
    assert story.until_running("careful").startswith("batch-on-demand")
    spot.faults = ["stockout"]
    assert story.run("unlucky", 4).startswith("batch-on-demand")


def change_an_instance_type(cluster, reader):
    story = cluster.story("tuning")
    hardware = story.machine_set(instance=ONE_GPU)
    story.pool(minNodes=1)
    story.until_stages(Idle=1)
    old = story.machines()
    hardware.instance, hardware.stops_before = FOUR_GPUS, "driver"
    _, status = map(reader.types, commands_of("Change an instance type"))
    assert "outdated" in status
    hardware.stops_before = None
    story.until("only a node of the new type", lambda: story.status().get("gpus") == 4 and not story.machines() & old)


def install_through_argo_cd(cluster, reader):
    story = cluster.story("research")
    tracked = {
        "argocd.argoproj.io/tracking-id": "machines:machine.openshift.io/MachineSet:openshift-machine-api/research-a"
    }
    story.machine_set(metadata={"annotations": tracked})
    cluster.plane.namespace("openshift-gitops")
    for line in commands_of("Install through Argo CD"):
        reader.types(line)
    reader.types("oc apply -f pools.yaml")  # the rest of what Argo CD would sync is installed already
    story.run("job")


def test_a_team_follows_the_recipes(cluster, tmp_path):
    plane = cluster.plane
    plane.define("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
    plane.define("kubeflow.org/v1", "Notebook", "notebooks")
    plane.define("argoproj.io/v1alpha1", "Application", "applications")
    (tmp_path / "manifests").symlink_to(ROOT / "manifests")
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    reader = Reader(plane, tmp_path)
    reader.names = {}
    scaler = cluster.install().start()

    serve_a_model(cluster, reader)
    as_owner = start_a_notebook(cluster, reader)
    fall_back_from_spot(cluster, reader)
    change_an_instance_type(cluster, reader)
    install_through_argo_cd(cluster, reader)
    assert {line for title in SECTIONS for line in commands_of(title) if " why " not in line} <= reader.typed

    lease = plane.get("Lease", NAME, NAME)
    assert lease["metadata"]["annotations"][FRESH_ANNOTATION] == lease["spec"]["holderIdentity"]
    scaler.terminate()
    fit = f"oc gpu-autoscale fit -f model.yaml{as_owner}"
    assert "Cannot tell: no scaler is leading" in reader.types(fit)
    cluster.start(settings={"GPU_AUTOSCALE_SUMMARY": "false"})
    until("the summary to be emptied", lambda: not plane.get("ConfigMap", SUMMARY_NAME, NAME).get("data"))
