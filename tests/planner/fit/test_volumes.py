import pytest

from gpu_autoscale.codec.core.storage import assemble_storage
from gpu_autoscale.model.nodes import HOSTNAME, ZONE
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.storage import StorageClass, Volume, VolumeClaim
from tests.builders import NOW, node, pod
from tests.planner.fit.fitting import on_new, on_node, shape

USER = pod(volume_claims=("data",))


def where(key, value):
    return (NodeTerm((Requirement(key, "In", (value,)),)),)


def storage(*volumes, **claim):
    classes = [
        StorageClass(name="late", waits_for_consumer=True, topologies=where(ZONE, "b"), default=True),
        StorageClass(name="by-hand", waits_for_consumer=True, provisions=False),
        StorageClass(name="at-once"),
    ]
    return assemble_storage([VolumeClaim(**{"namespace": "team", "name": "data", **claim})], volumes, classes, [])


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ({"namespace": "other"}, "its PersistentVolumeClaim data does not exist"),
        ({"deleting": True}, "its PersistentVolumeClaim data is being deleted"),
        ({"volume": "gone"}, "its PersistentVolume gone does not exist"),
        ({"storage_class": "at-once"}, "its volume claim data has no volume yet, and a new node would not give it one"),
        ({"storage_class": "by-hand"}, "no volume for its claim data is available on the node"),
        ({"storage_class": "late"}, f"its volume data needs {ZONE} to be b, and the node's is us-east-1a"),
    ],
)
def test_a_claim_that_a_new_node_cannot_serve(claim, words):
    assert on_new(USER, shape(), storage=storage(**claim)).words(NOW) == words


def test_a_bound_volume_picks_the_zone():
    bound = storage(Volume(name="disk", node_affinity=where(ZONE, "b")), volume="disk")
    assert on_new(USER, shape(zone="b"), storage=bound) is None
    assert on_new(USER, shape(zone="c"), storage=bound).has == "c"


@pytest.mark.parametrize(
    ("differences", "fits"),
    [({}, True), ({"size": 9}, False), ({"available": False}, False), ({"reserved_for": "team/other"}, False)],
)
def test_a_hand_made_volume_serves_its_own_node_if_it_suits(differences, fits):
    fields = {"storage_class": "by-hand", "size": 10, "available": True, "node_affinity": where(HOSTNAME, "node")}
    local = storage(Volume(name="disk", **fields | differences), storage_class="by-hand", size=10)
    assert (on_node(USER, node(), storage=local) is None) == fits
    assert on_new(USER, shape(), storage=local).code == "VolumeElsewhere"


def test_a_claim_being_provisioned_is_tied_to_the_chosen_node():
    chosen = storage(storage_class="late", selected_node="node")
    assert on_node(USER, node(zone="b"), storage=chosen) is None
    assert on_new(USER, shape(zone="b"), storage=chosen).code == "VolumeElsewhere"


def test_a_claim_for_one_pod_only_is_not_helped_by_another_node():
    single = storage(Volume(name="disk"), volume="disk", access_modes=frozenset({"ReadWriteOncePod"}))
    holder = pod("holder", node="node", volume_claims=("data",))
    assert on_node(USER, node(), [holder], storage=single) == misfits.VolumeInUse("data", "holder")
    assert on_node(USER, node(), storage=single) is None


def test_a_templates_ephemeral_volume_follows_the_default_class():
    assert on_new(pod(volume_classes=("",)), shape(zone="b"), storage=storage()) is None
    assert on_new(pod(volume_classes=("",)), shape(zone="c"), storage=storage()).code == "VolumeElsewhere"
