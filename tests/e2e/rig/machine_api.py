"""OpenShift's Machine API: the MachineSet controller, and what a provider writes in a Machine."""

import time
from functools import partial

from gpu_autoscale.model.machines import Machine
from gpu_autoscale.simulator.cluster.delete_policy import machines_to_delete
from tests.e2e.rig import objects
from tests.e2e.rig.controllers import GroupControllers, by_label, created_at, is_deleting, node_name_of
from tests.e2e.rig.hardware import LAUNCH_FAILURES
from tests.e2e.rig.objects import MACHINE_API, SET_LABEL

DELETE_MARK = "machine.openshift.io/delete-machine"


class MachineApiControllers(GroupControllers):
    kind, pool_field, namespace, delete_mark = "MachineSet", "machineSets", MACHINE_API, DELETE_MARK

    def __init__(self, cloud):
        super().__init__(cloud, cloud.plane, "Machine", MACHINE_API)
        self.groups = self.mirror("MachineSet", MACHINE_API)

    def name_in_pool(self, name):
        return name

    def add(self, hardware, replicas, labels, provider, metadata):
        wanted = objects.machine_set(
            hardware.name, hardware.instance, hardware.zone, replicas, labels, provider, metadata
        )
        self.groups.put(self.plane.create(wanted))

    def group_of(self, machine):
        return machine["metadata"]["labels"][SET_LABEL]

    def node_template(self, machine):
        link = {"machine.openshift.io/machine": f"{MACHINE_API}/{machine['metadata']['name']}"}
        return machine["spec"]["metadata"].get("labels", {}), machine["spec"]["taints"], link

    def report_launch(self, host):
        """Returns whether the provider made the machine."""
        failure = LAUNCH_FAILURES.get((host.hardware.instance.platform, host.fault))
        host.report(**failure or {"phase": "Provisioned"})
        return not failure

    def report_node(self, host, node):
        host.report(phase="Running", nodeRef={"kind": "Node", "name": host.name, "uid": node["metadata"]["uid"]})

    def work(self):
        live = by_label(_live(self.machines.all()), SET_LABEL)
        for machine_set in self.groups.all():
            name = machine_set["metadata"]["name"]
            if name in self.cloud.hardware and len(live[name]) != machine_set["spec"]["replicas"]:
                yield machine_set, partial(self._scale, machine_set)
        yield from self.machine_work()

    def _scale(self, machine_set):
        name, replicas = machine_set["metadata"]["name"], machine_set["spec"]["replicas"]
        live = _live(self.plane.list("Machine", labelSelector=f"{SET_LABEL}={name}"))
        template = machine_set["spec"]["template"]
        metadata = {
            "generateName": f"{name}-",
            "namespace": MACHINE_API,
            "finalizers": ["machine.machine.openshift.io"],
            "ownerReferences": [objects.owner(machine_set, "machine.openshift.io/v1beta1")],
            **template["metadata"],
        }
        for _ in range(replicas - len(live)):
            self.machines.put(self.plane.create({"kind": "Machine", "metadata": metadata, "spec": template["spec"]}))
        # The real controller breaks ties in any order. The worst for the scaler is that its marked Machine stays.
        candidates = sorted(map(_as_machine, live), key=lambda machine: machine.marked)
        policy = machine_set["spec"].get("deletePolicy", "Random")
        for machine in machines_to_delete(candidates, replicas, policy, time.time()):
            self.delete_machine(machine.name)


def _live(machines):
    return [each for each in machines if not is_deleting(each)]


def _as_machine(document):
    """What the delete order depends on. It is read without the project's codec, which these tests are to check."""
    metadata, status = document["metadata"], document.get("status", {})
    return Machine(
        name=metadata["name"],
        created=created_at(document),
        node=node_name_of(document),
        marked=bool(metadata.get("annotations", {}).get(DELETE_MARK)),
        goes_first=bool(status.get("errorReason") or status.get("errorMessage")),
    )
