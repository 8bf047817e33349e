"""HyperShift's NodePool controller, on top of Cluster API. Its objects are on `plane`, the management cluster."""

import threading
from functools import partial

from gpu_autoscale.cli.install.manifests import management_installation
from tests.e2e.rig import objects
from tests.e2e.rig.cluster_api import CLUSTER, ClusterApiControllers
from tests.e2e.rig.scaler import NAME
from tests.tools import until

HYPERSHIFT, NODE_POOL = "hypershift.openshift.io", "hypershift.openshift.io/nodePool"
CLUSTERS = "clusters"
CONTROL_PLANE = f"{CLUSTERS}-{CLUSTER}"
ACCOUNT = f"system:serviceaccount:{CONTROL_PLANE}:{NAME}"


class NodePoolControllers(ClusterApiControllers):
    """A NodePool keeps a MachineDeployment of its own name in the control plane's namespace, and sets its replicas."""

    kind, pool_field, namespace = "NodePool", "nodePools", CLUSTERS
    delete_mark = None  # the scaler may only read these Machines

    def __init__(self, cloud, plane):
        super().__init__(cloud, plane=plane, namespace=CONTROL_PLANE)
        plane.namespace(CLUSTERS)
        plane.define(f"{HYPERSHIFT}/v1beta1", "NodePool", "nodepools")
        self.groups = self.mirror("NodePool", CLUSTERS)
        self._granted, self._granting = ["none-yet"], threading.Lock()  # a Role that names none would allow all
        for document in self._installation():
            plane.create(document)

    def kubeconfig(self, name="management", url=None):
        """Write the scaler's kubeconfig for the management cluster, with a new token."""
        return self.plane.kubeconfig(name, self.plane.token_of(NAME, CONTROL_PLANE), url=url)

    def add(self, hardware, replicas, labels, provider, metadata):
        aws = {"instanceType": hardware.instance.type, "rootVolume": {"size": 120}, **(provider or {})}
        spec = {
            "clusterName": CLUSTER,
            "replicas": replicas,
            "arch": "amd64",
            "management": {"upgradeType": "Replace"},
            "platform": {"type": "AWS", "aws": aws},
            "nodeLabels": labels,
            "taints": [objects.GPU_TAINT],
        }
        metadata = {"name": hardware.name, "namespace": CLUSTERS, **(metadata or {})}
        self.groups.put(self.plane.create({"kind": "NodePool", "metadata": metadata, "spec": spec}))
        self._grant(hardware.name)

    def node_template(self, machine):
        name = self.group_of(machine)
        spec = self.group(name)["spec"]
        return spec["nodeLabels"] | {NODE_POOL: name}, spec["taints"], self._node_annotations(machine)

    def set_condition(self, name, kind, holds):
        """Only the condition: no Machine is replaced."""
        condition = {
            "type": kind,
            "status": str(holds),
            "reason": "AsExpected",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }
        self.groups.put(self.plane.patch("NodePool", name, {"status": {"conditions": [condition]}}, CLUSTERS, "status"))

    def work(self):
        for node_pool in self.groups.all():
            yield node_pool, self._tend_node_pool(node_pool)
        yield from super().work()

    def _tend_node_pool(self, node_pool):
        name, replicas = node_pool["metadata"]["name"], node_pool["spec"]["replicas"]
        deployment = self._deployments.get(name, CONTROL_PLANE)
        if deployment is None:
            link = {"annotations": {NODE_POOL: self.name_in_pool(name)}}
            return partial(self._add_deployment, self.cloud.hardware[name], replicas, link, None, link)
        if deployment["spec"]["replicas"] != replicas:
            return partial(self._patch, self._deployments, "MachineDeployment", name, {"spec": {"replicas": replicas}})
        status = {"replicas": deployment.get("status", {}).get("readyReplicas", 0)}
        if node_pool.get("status", {}).get("replicas") != status["replicas"]:
            return lambda: self.groups.put(self.plane.patch("NodePool", name, {"status": status}, CLUSTERS, "status"))
        return None

    def _installation(self):
        return management_installation(CLUSTERS, CLUSTER, self._granted, advisor=False, policies=True)

    def _grant(self, name):
        """Add a NodePool to those that the scaler's account may scale, as its administrator would."""
        with self._granting:
            self._granted.append(name)
            for document in self._installation():
                if (document["kind"], document["metadata"].get("namespace")) == ("Role", CLUSTERS):
                    self.plane.patch("Role", document["metadata"]["name"], {"rules": document["rules"]}, CLUSTERS)
        request = {"group": HYPERSHIFT, "resource": "nodepools", "namespace": CLUSTERS, "name": name, "verb": "patch"}
        review = {"spec": {"user": ACCOUNT, "resourceAttributes": request}}
        path = self.plane.path("SubjectAccessReview")
        until("the right to scale it", lambda: self.plane.call("POST", path, review)["status"]["allowed"])
