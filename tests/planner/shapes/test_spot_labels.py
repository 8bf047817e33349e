"""Each API marks its spot nodes in its own way, or not at all."""

import pytest

from tests.codec.node_groups.documents import AWS, deployment, group_of, group_spec, node_pool, template
from tests.planner.shapes.builders import shape

AZURE_SPOT = {"vmSize": "Standard_NC4as_T4_v3", "spotVMOptions": {}}
GCP_SPOT = {"provisioningModel": "Spot"}


def with_template(kind, spec):
    return [deployment(group_spec(kind=kind)), template(spec, kind)]


@pytest.mark.parametrize(
    ("documents", "labels"),
    [
        (with_template("AWSMachineTemplate", AWS | {"spotMarketOptions": {}}), ["cluster.x-k8s.io/interruptible"]),
        ([node_pool({"aws": AWS | {"placement": {"marketType": "Spot"}}})], ["cluster.x-k8s.io/interruptible"]),
        (with_template("AWSMachineTemplate", AWS), []),
        (with_template("AzureMachineTemplate", AZURE_SPOT), []),
        (with_template("GCPMachineTemplate", GCP_SPOT | {"instanceType": "g2-standard-4"}), []),
        ([node_pool({"gcp": GCP_SPOT | {"machineType": "g2-standard-4", "zone": "us-west1-a"}})], []),
    ],
)
def test_a_spot_node_is_predicted_with_the_label_that_it_will_have(documents, labels):
    assert [key for key in shape(group_of(*documents)).labels if "interruptible" in key] == labels
