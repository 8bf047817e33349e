"""A cluster written out as Kubernetes objects, and the plugin run on a snapshot of it."""

import json
from typing import NamedTuple

from click.testing import CliRunner
from msgspec.structs import replace

from gpu_autoscale.cli.main import cli
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.stored import to_stored
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import MachineMemory, Memory, NodeGroupMemory
from gpu_autoscale.model.text import format_time
from tests.builders import NOW
from tests.e2e.rig import objects
from tests.e2e.rig.hardware import FOUR_GPUS, GPU, WORKER
from tests.e2e.rig.objects import GPU_TAINT, MACHINE_API, OPERATOR, SET_LABEL

ALL_KINDS = (*kinds.KINDS, *evidence.EVIDENCE_KINDS)
API_VERSIONS = {kind.name: kind.api_version() for kind in ALL_KINDS} | {"Deployment": "apps/v1"}
NFD_LABEL = {"feature.node.kubernetes.io/pci-10de.present": "true"}
STAGE_LABELS = {"joined": {}, "labelled": NFD_LABEL, "driver": NFD_LABEL | {"nvidia.com/gpu.present": "true"}}
BY_CLAIM = {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]}
UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/2 nodes are available: 2 Insufficient nvidia.com/gpu. preemption: not helpful.",
}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments, stdin=None, env=None):
    result = CliRunner().invoke(cli, list(map(str, arguments)), input=stdin, env={"COLUMNS": None, **(env or {})})
    if isinstance(result.exception, UserError):
        return Result(2, result.stdout, str(result.exception))
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Result(result.exit_code, result.stdout, result.stderr)


def ago(minutes):
    return format_time(NOW - minutes * 60)


def document(kind, name, namespace=None, age=60, **body):
    metadata = {"name": name, "creationTimestamp": ago(age), **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": API_VERSIONS.get(kind), "kind": kind, **body, "metadata": metadata | body.get("metadata", {})}


def pod_spec(gpus=1, cpu="1", memory="1Gi", **more):
    spec = objects.pod_spec(gpus, cpu=cpu, **more)
    spec["containers"][0]["resources"]["requests"]["memory"] = memory
    return spec


def job(name, gpus=1, parallelism=1, labels=None, **more):
    spec = {"parallelism": parallelism, "template": {"spec": pod_spec(gpus, **more) | {"restartPolicy": "Never"}}}
    return document("Job", name, "team", spec=spec, metadata={"labels": labels or {}})


def waiting(reason):
    return {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}


class World:
    """Starts healthy and empty: one ordinary worker that NFD has seen, the GPU Operator, and a leading scaler."""

    def __init__(self, folder, nfd=True, operator=True, leader=True):
        self.folder, self.objects, self.forbidden = folder, [], []
        self.add(objects.node("worker", WORKER, labels={"feature.node.kubernetes.io/cpu": "true"} if nfd else {}))
        if operator:
            status = {"state": "ready", "namespace": OPERATOR}
            self.policy = self.add(document("ClusterPolicy", "gpu", spec={"mig": {"strategy": "mixed"}}, status=status))
            exporter = pod_spec(0, cpu="10m", memory="10Mi", nodeSelector={"nvidia.com/gpu.present": "true"})
            self.add(objects.workload("DaemonSet", "nvidia-dcgm-exporter", OPERATOR, exporter))
        if leader:
            lease = {"holderIdentity": "scaler-0", "leaseDurationSeconds": 13, "renewTime": ago(0)}
            self.add(document("Lease", "gpu-autoscale", "gpu-autoscale", spec=lease))

    def add(self, found, age=60):
        found.setdefault("apiVersion", API_VERSIONS.get(found["kind"]))
        found["metadata"].setdefault("creationTimestamp", ago(age))
        self.objects.append(found)
        return found

    def find(self, kind, name):
        return next(each for each in self.objects if (each["kind"], each["metadata"]["name"]) == (kind, name))

    def machine_set(self, name="whole", instance=FOUR_GPUS, zone="us-east-1a", taints=(GPU_TAINT,), **more):
        made = self.add(objects.machine_set(name, instance, zone, **more))
        made["spec"]["template"]["spec"]["taints"] = list(taints)
        return made

    def pool(self, name="tuning", sets=("whole",), status=None, **spec):
        spec = {"machineSets": list(sets), "maxNodes": 4, **spec}
        return self.add(document("GPUPool", name, spec=spec, status=status or {}))

    def autoscaler(self, node_group="whole", least=0, most=3):
        target = {"kind": "MachineSet", "name": node_group}
        spec = {"minReplicas": least, "maxReplicas": most, "scaleTargetRef": target}
        return self.add(document("MachineAutoscaler", f"{node_group}-limits", MACHINE_API, spec=spec))

    def machine(self, name, node_group="whole", age=60, status=None):
        parent = self.find("MachineSet", node_group)
        parent["spec"]["replicas"] += 1
        spec, labels = parent["spec"]["template"]["spec"], {"labels": {SET_LABEL: node_group}}
        status = status or {"phase": "Running", "nodeRef": {"name": name}}
        return self.add(document("Machine", name, MACHINE_API, age, metadata=labels, spec=spec, status=status))

    def node(self, name, node_group="whole", stage="usable", instance=FOUR_GPUS, offers=None, age=60, **more):
        """With `node_group` None, a node that no Machine stands behind."""
        template = self.machine(name, node_group, age)["spec"] if node_group else {}
        labels = STAGE_LABELS.get(stage, STAGE_LABELS["driver"]) | template.get("metadata", {}).get("labels", {})
        if stage == "usable":
            labels |= {
                "nvidia.com/gpu.product": instance.product,
                "nvidia.com/gpu.memory": str(instance.gpu_memory_mib),
            }
        taints = more.get("taints", template.get("taints", [GPU_TAINT]))
        made = self.add(objects.node(name, instance, labels=labels | more.get("labels", {}), taints=taints), age)
        if stage == "usable":
            for side in ("capacity", "allocatable"):
                made["status"][side] = made["status"][side] | (offers or {GPU: str(instance.gpus)})
        return made

    def pod(self, name, gpus=1, node=None, namespace="team", status=None, metadata=None, age=5, **more):
        spec = pod_spec(gpus, **more) | ({"nodeName": node} if node else {})
        usual = {"phase": "Running"} if node else {"phase": "Pending", "conditions": [UNSCHEDULABLE]}
        return self.add(
            document("Pod", name, namespace, age, spec=spec, status=status or usual, metadata=metadata or {})
        )

    def claims(self, node):
        """The node publishes four devices, and the template `gpus` claims three."""
        self.add(objects.resource_slice(node, FOUR_GPUS))
        selectors = [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]
        self.add(document("DeviceClass", "gpu.nvidia.com", spec={"selectors": selectors}))
        requests = [{"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 3}}]
        self.add(document("ResourceClaimTemplate", "gpus", "team", spec={"spec": {"devices": {"requests": requests}}}))

    def event(self, name, reason, message, source="kubelet", kind="Pod", namespace="team", age=1):
        about = {
            "involvedObject": {"kind": kind, "namespace": namespace, "name": name},
            "source": {"component": source},
        }
        about["type"] = "Normal" if reason in ("Pulling", "Pulled", "Started", "Scheduled") else "Warning"
        return self.add(
            document("Event", f"{name}.{reason}", namespace, age, reason=reason, message=message, **about), age
        )

    def queue(self, team="team", gpus=4, used=0, version="v1beta2", cohort=None, flavor="a10g"):
        def amounts(field, gpus, others):
            sizes = {"cpu": others * 100, "memory": f"{others}Ti", GPU: gpus}
            return [{"name": flavor, "resources": [{"name": name, field: size} for name, size in sizes.items()]}]

        spec = {"namespaceSelector": {}, "resourceGroups": [{"flavors": amounts("nominalQuota", gpus, 1)}]}
        spec |= {"cohort" if version == "v1beta1" else "cohortName": cohort} if cohort else {}
        api, status = f"kueue.x-k8s.io/{version}", {"flavorsReservation": amounts("total", used, 0)}
        self.add(document("LocalQueue", "gpus", team, apiVersion=api, spec={"clusterQueue": f"{team}-quota"}))
        return self.add(document("ClusterQueue", f"{team}-quota", apiVersion=api, spec=spec, status=status))

    def flavor(self, name="a10g", labels=None, tolerations=({"key": GPU, "operator": "Exists"},)):
        return self.add(document("ResourceFlavor", name, spec={"nodeLabels": labels or {}, "tolerations": tolerations}))

    def work(self, name, gpus, team="team", admitted=False, age=10, owner="Job", version="v1beta2", said=None, **spec):
        """Without `said`, Kueue has not looked at it yet."""
        spec = {"queueName": "gpus", "podSets": [{"count": 1, "template": {"spec": pod_spec(gpus)}}], **spec}
        status = {
            "conditions": [{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": said}]
            * bool(said)
        }
        if admitted:
            status = {
                "admission": {"clusterQueue": f"{team}-quota"},
                "conditions": [{"type": "Admitted", "status": "True"}],
            }
        body = {"metadata": {"ownerReferences": [{"kind": owner, "name": name}]}, "spec": spec, "status": status}
        return self.add(document("Workload", f"job-{name}", team, age, apiVersion=f"kueue.x-k8s.io/{version}", **body))

    def save(self):
        read = sorted({kind.resource for kind in ALL_KINDS} - set(self.forbidden))
        header = {"apiVersion": "gpu-autoscale.io/v1", "kind": "ClusterSnapshot", "takenAt": ago(0), "read": read}
        path = self.folder / "world.json"
        path.write_text(json.dumps(header | {"forbidden": self.forbidden, "items": self.objects}))
        return path

    def run(self, *arguments, **options):
        return run(*arguments, "--snapshot", self.save(), **options)

    def ask(self, *arguments, **options):
        result = self.run(*arguments, "-o", "json", **options)
        assert result.status in (0, 1), result.err
        return result.json

    def fit(self, *manifests, flags=()):
        return self.ask("fit", "-f", "-", *flags, stdin=json.dumps(manifests))["workloads"]

    def findings(self):
        return {each["id"]: each for each in self.ask("doctor")["findings"]}


def remembered(node_group, usual, **machines):
    """Pool status as a scaler leaves it. Each machine is given as its stage and the minutes that it has been in it."""
    entries = {
        name: MachineMemory(stage=Stage(stage), since=NOW - minutes * 60, requested_at=NOW - minutes * 60)
        for name, (stage, minutes) in machines.items()
    }
    for name, entry in entries.items():
        if entry.stage is Stage.IDLE:
            entries[name] = replace(entry, idle_since=entry.since, usable_at=entry.since)
    return {"memory": to_stored(Memory(groups={node_group: NodeGroupMemory(machines=entries, usual_seconds=usual)}))}
