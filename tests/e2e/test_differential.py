"""Our verdict on random pods and nodes, against the real kube-scheduler's.

A case is one pod aimed at one node. A pod that is bound stays, so that later cases meet it.
DIFFERENTIAL_CASES and DIFFERENTIAL_SEED set the number of cases and where they start.
"""

import json
import os
import random
from collections import Counter, defaultdict

from msgspec.structs import replace

from gpu_autoscale.codec.core import devices, nodes, pods, storage
from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from tests.e2e.random_cases import (
    BOUND_CLAIMS,
    CLASSES,
    DRIVER,
    NAMESPACES,
    OLD_ZONE,
    RandomObjects,
    expression,
    ticket,
)
from tests.tools import until

CASES = int(os.environ.get("DIFFERENTIAL_CASES", "400"))
SEED = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
CASES_PER_WORLD, NODES_PER_WORLD = 40, 5
THEMES = [None, "topology", None, "topology", "claims"]
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
EXPECTED_REASONS = {
    *("NoRoom", "NoSuchResource", "TaintNotTolerated", "LabelMismatch", "PortTaken", "NoTopologyLabel"),
    *("AffinityUnmet", "AntiAffinityConflict", "SpreadTooUneven", "VolumeElsewhere", "DevicesDoNotMatch"),
}


def make(plane, kind, name, namespace=None, labels=None, **body):
    metadata = {"name": name, "labels": labels} | ({"namespace": namespace} if namespace else {})
    return plane.create({"kind": kind, "metadata": metadata, **body})


def decoded(decode, documents):
    return [decode(json.dumps(document).encode()) for document in documents]


def prepare(plane):
    """What every random cluster shares."""
    for name, unit in NAMESPACES.items():
        make(plane, "Namespace", name, labels={"unit": unit})
    make(plane, "RuntimeClass", "heavy", handler="heavy", overhead={"podFixed": {"cpu": "1500m", "memory": "2Gi"}})
    for driver in (DRIVER, "canary.example.com"):
        selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
        make(plane, "DeviceClass", driver, spec={"selectors": [selector]})
    for name, zones in zip(CLASSES, ["", "a", "bc", ""], strict=True):
        mode = "WaitForFirstConsumer" if name.startswith("late") else "Immediate"
        allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones]
        make(
            plane,
            "StorageClass",
            name,
            provisioner="example.com/disk",
            volumeBindingMode=mode,
            allowedTopologies=allowed,
        )
    places = [("a", {}), ("ab", {}), ("", {ZONE: "b__c"}), ("", {OLD_ZONE: "c"}), ("", {})]
    for name, (zones, labels) in zip(BOUND_CLAIMS, places, strict=True):
        spec = {"accessModes": CLAIM["accessModes"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}}
        if terms := [{"matchExpressions": [expression(ZONE, "In", zone)]} for zone in zones]:
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        make(plane, "PersistentVolume", name, labels=labels, spec=spec)
    until("the volumes", lambda: {v["status"]["phase"] for v in plane.list("PersistentVolume")} == {"Available"})
    for name in BOUND_CLAIMS:
        make(plane, "PersistentVolumeClaim", name, "red", spec={**CLAIM, "volumeName": name})
    until("volumes to bind", lambda: {c["status"]["phase"] for c in plane.list("PersistentVolumeClaim")} == {"Bound"})


class RandomCluster:
    """A few nodes, and all that has been bound to them."""

    def __init__(self, plane, seed):
        self.plane, self.name, self.generator = (
            plane,
            f"w{seed}",
            RandomObjects(random.Random(seed), THEMES[seed % len(THEMES)]),
        )
        self.names = [f"{self.name}-node-{index}" for index in range(NODES_PER_WORLD)]
        self.nodes = decoded(nodes.decode_node, [plane.create(self.generator.node(name)) for name in self.names])
        self.slices = [self.publish(name, DRIVER, self.generator.devices()) for name in self.names]
        self.pods = [self.resident(f"{self.name}-resident-{index}") for index in range(4)]
        self.unbound = [self.volume_claim(f"{self.name}-{each}", each) for each in CLASSES]
        self.claims, self.disagreements = {}, []
        self.await_scheduler()
        self.classes = decoded(devices.decode_device_class, plane.list("DeviceClass"))
        self.storage = storage.assemble_storage(
            decoded(storage.decode_volume_claim, plane.list("PersistentVolumeClaim")),
            decoded(storage.decode_volume, plane.list("PersistentVolume")),
            decoded(storage.decode_storage_class, plane.list("StorageClass")),
            [],
        )

    def publish(self, node, driver, published):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": published}
        return decoded(
            devices.decode_resource_slice, [make(self.plane, "ResourceSlice", f"{node}.{driver}", spec=spec)]
        )[0]

    def volume_claim(self, name, storage_class):
        make(self.plane, "PersistentVolumeClaim", name, "red", spec={**CLAIM, "storageClassName": storage_class})
        return name

    def resident(self, name):
        """A pod that came before the scheduler had a say. It may be terminating, finished or in mid-resize."""
        pod = self.generator.pod(name, self.names)
        pod["spec"]["nodeName"], namespace = self.generator.pick(self.names), pod["metadata"]["namespace"]
        held = {"requests": {"cpu": "3"}}
        resized = {"containerStatuses": [{"name": "main-0", "image": "none", "resources": held}]}
        refused = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}
        self.plane.create(
            pod | {"status": self.generator.pick([{}, {}, {"phase": "Succeeded"}, resized, resized | refused])}
        )
        if (
            self.generator.maybe(0.3, terminating=True)
            and self.plane.get("Pod", name, namespace)["status"]["phase"] == "Pending"
        ):
            self.plane.delete("Pod", name, namespace, grace=3600)
        return decoded(pods.decode_pod, [self.plane.get("Pod", name, namespace)])[0]

    def await_scheduler(self):
        """Its caches are in step once it accepts a pod that needs the newest node, slice and volume claim."""
        name, driver = f"{self.name}-canary", "canary.example.com"
        self.plane.create({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"pods": "9"}}})
        self.nodes += decoded(nodes.decode_node, [self.plane.get("Node", name)])
        self.publish(name, driver, [{"name": "only"}])
        request = {"name": "any", "exactly": {"deviceClassName": driver}}
        make(self.plane, "ResourceClaim", name, "red", spec={"devices": {"requests": [request]}})
        spec = {
            "containers": [{"name": "main", "image": "none"}],
            "resourceClaims": [{"name": "any", "resourceClaimName": name}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": self.volume_claim(name, CLASSES[0])}}],
        }

        def accepted():  # a cache that is behind can make it an error as well as a refusal
            return self.outcome(make(self.plane, "Pod", name, "red", spec=spec), name) == "placed"

        until("the scheduler to catch up", accepted)

    def outcome(self, pod, late_claim):
        """The scheduler's verdict. Nobody here makes volumes, so choosing a node for one counts as placing the pod."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]

        def verdict():
            if late_claim:
                claim = self.plane.get("PersistentVolumeClaim", late_claim, namespace)
                if "volume.kubernetes.io/selected-node" in claim["metadata"].get("annotations", {}):
                    return "placed"
            conditions = self.plane.get("Pod", name, namespace)["status"].get("conditions", [])
            return next(("placed" if c["status"] == "True" else c["reason"] for c in conditions), None)

        outcome = until(f"a verdict on {name}", verdict, every=0.008)
        if outcome != "placed":
            self.plane.delete("Pod", name, namespace)
        return outcome

    def add_claims(self, pod):
        """Give the pod a volume claim or a device claim, now and then. Returns the volume claim if it is unbound."""
        name, spec, late_claim = pod["metadata"]["name"], pod["spec"], None
        if pod["metadata"]["namespace"] != "red":
            return None
        if self.generator.maybe(0.3 if self.generator.theme == "claims" else 0.08, volume=True):
            claim = self.generator.pick([*BOUND_CLAIMS, *self.unbound, "missing"])
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
            if claim in self.unbound:
                self.unbound.remove(late_claim := claim)
        elif self.generator.maybe(1 if self.generator.theme == "claims" else 0.08, device=True):
            claim = self.generator.pick([name] * 12 + list(self.claims)[-3:])
            if claim == name:
                make(self.plane, "ResourceClaim", name, "red", spec={"devices": self.generator.device_claim()})
                self.read_claim(name)
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim}]
        return late_claim

    def read_claim(self, name):
        self.claims[name] = decoded(devices.decode_resource_claim, [self.plane.get("ResourceClaim", name, "red")])[0]

    def fitter(self, bound, pending):
        by_node = defaultdict(list)
        for pod in bound:
            by_node[pod.node] += [] if pod.finished else [pod]
        snapshot = Snapshot(
            nodes=self.nodes,
            pods=[*bound, *pending],
            namespaces={name: {"unit": unit} for name, unit in NAMESPACES.items()},
            storage=self.storage,
            devices=devices.assemble_devices(self.slices, self.classes, self.claims.values(), ()),
        )
        return Fitter(snapshot, by_node, GPU.__eq__)

    def play(self, name):
        """One case. Returns the pod, its node, and our reason against it."""
        document, node = self.generator.pod(name, self.names), self.generator.pick(self.nodes[:NODES_PER_WORLD])
        document["spec"]["containers"][0]["resources"]["limits"][ticket(node.name)] = "1"
        late_claim = self.add_claims(document)
        made = self.plane.create(document)
        pod = decoded(pods.decode_pod, [made])[0]
        misfit = judge(self.fitter(self.pods, [pod]), pod, node)
        outcome = self.outcome(made, late_claim)
        assert outcome in ("placed", "Unschedulable"), f"{outcome} on {name}: see kube-scheduler.log"
        placed = outcome == "placed"
        if placed != (misfit is None):
            self.disagreements.append(f"we say {misfit or 'it fits'} on {node} of {json.dumps(document)}")
        if "runtimeClassName" not in document["spec"]:  # only admission knows a RuntimeClass's overhead
            template = pods.pod_from_template(document, pod.namespace, name)
            if replace(template.needs, tolerations=()) != replace(pod.needs, tolerations=()):
                self.disagreements.append(f"as a template {template.needs}, but as a pod {pod.needs}")
        if placed:
            self.pods.append(replace(pod, node=node.name))
            for reference in pod.device_claims:
                self.read_claim(reference.claim)
        return pod, node, misfit

    def replay(self, residents, cases):
        """One plan that places the pods in turn must reach the verdicts that fresh plans reached."""
        fitter = self.fitter(residents, [pod for pod, _, _ in cases])
        for pod, node, misfit in cases:
            if not pod.device_claims:  # their claims have since been allocated
                assert (judge(fitter, pod, node) is None) == (misfit is None), f"{pod.name}: {misfit}"
            if misfit is None:
                fitter.place(fitter.requirements_of(pod), fitter.existing_node(node))

    def end(self):
        self.plane.call("DELETE", self.plane.path("Pod", None, "red") + "?fieldSelector=spec.nodeName%3D")
        for node in self.nodes:
            self.plane.delete("Node", node.name)


def judge(fitter, pod, node):
    ask = fitter.requirements_of(pod)
    return fitter.check(ask, fitter.existing_node(node)) if isinstance(ask, PodRequirements) else ask


def test_we_agree_with_the_scheduler(plane):
    prepare(plane)
    verdicts, disagreements = Counter(), []
    for seed in range(SEED, SEED + -(-CASES // CASES_PER_WORLD)):
        world = RandomCluster(plane, seed)
        residents = list(world.pods)
        cases = [world.play(f"{world.name}-case-{index}") for index in range(CASES_PER_WORLD)]
        disagreements += world.disagreements
        if not world.disagreements:
            world.replay(residents, cases)
        world.end()
        verdicts.update(misfit.code if misfit else "fits" for _, _, misfit in cases)
        print(f"seed {seed}: {verdicts.total()} cases, {verdicts['fits']} fit, {len(disagreements)} differ", flush=True)
    print(dict(verdicts.most_common()))
    assert not disagreements, "\n\n".join(disagreements)
    assert 0.25 < verdicts["fits"] / verdicts.total() < 0.75
    assert verdicts.keys() >= EXPECTED_REASONS
