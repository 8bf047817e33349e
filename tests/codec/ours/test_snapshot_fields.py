"""A snapshot saves only listed fields, so a field that a decoder starts to read must be listed too."""

import json
import re

import msgspec
import pytest

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.ours.snapshot_fields import allowed_fields
from gpu_autoscale.codec.ours.snapshot_file import encode_saved
from gpu_autoscale.codec.snapshot import decode_snapshot
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW
from tests.world import World, ago, document

# Read by a decoder and left out on purpose, as they may hold a secret or serve no plan.
LEFT_OUT = (".env.", ".managedFields.", ".annotations", ".status.message", ".template.status.", ".creationTimestamp")
# No real object has these: its decoder shares a struct with another part.
NOT_THERE = re.compile(
    r"^\.spec\.(metadata|status)|spec\.devices\.results|allocation\.devices\.(requests|constraints)"
    r"|Ref\.(uid|namespace)|platform.*(Volume|Disk)\."
)


def paths(kind, path=""):
    if isinstance(kind, msgspec.inspect.StructType):
        return [leaf for field in kind.fields for leaf in paths(field.type, f"{path}.{field.encode_name}")]
    inner = getattr(kind, "types", None) or [getattr(kind, "item_type", None) or getattr(kind, "type", None)]
    return max((paths(each, path) for each in inner if each), key=len, default=[path])


def wire_type(kind, monkeypatch):
    """What the kind's decoder asks msgspec for."""
    asked = []
    monkeypatch.setattr(msgspec, "convert", lambda _, wanted: asked.append(wanted) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kind.decode(b'{"metadata": 1, "spec": 1}')
    return asked[0]


@pytest.mark.parametrize("kind", dict.fromkeys((*kinds.KINDS, *node_group_apis.KINDS)), ids=lambda kind: kind.resource)
def test_every_field_that_a_plan_reads_is_saved(kind, monkeypatch):
    dropped = []
    for path in paths(msgspec.inspect.type_info(wire_type(kind, monkeypatch))):
        found = {}
        for key in reversed(path.split(".")[1:]):
            found = {key: found}
        if allowed_fields(kind, found) != found and not any(part in f"{path}." for part in LEFT_OUT):
            dropped.append(path)
    assert [path for path in dropped if not NOT_THERE.search(path)] == []


def test_the_replay_of_a_snapshot_gives_the_live_plan(tmp_path):
    world = World(tmp_path)
    world.machine_set()
    world.pool(consolidateAfter="1m", idleTimeout="0s")
    for name in ("volume", "privileged", "pinned", "silent"):
        world.node(name)
    world.find("Node", "silent")["status"]["conditions"] = [
        {"type": "Ready", "status": "Unknown", "lastTransitionTime": ago(50)}
    ]
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": True}]}
    world.pod("privileged", 0, "privileged", metadata=owned)["spec"]["containers"][0]["securityContext"] = {
        "privileged": True
    }
    world.pod("pinned", 0, "pinned", metadata=owned | {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]})
    on_node = {"required": {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "values": ["volume"]}]}]}}
    disk = {"storageClassName": "local", "nodeAffinity": on_node, "capacity": {"storage": "1Gi"}}
    world.add(
        document(
            "StorageClass",
            "local",
            provisioner="kubernetes.io/no-provisioner",
            volumeBindingMode="WaitForFirstConsumer",
        )
    )
    world.add(document("PersistentVolume", "home", spec=disk, status={"phase": "Bound"}))
    world.add(document("PersistentVolume", "small", spec=disk, status={"phase": "Available"}))
    claim = {"storageClassName": "local", "resources": {"requests": {"storage": "1Ti"}}}
    world.add(document("PersistentVolumeClaim", "large", "team", spec=claim))
    world.pod("waits", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "large"}}])

    def by_kind(items):
        objects = {}
        for each in items:
            if kind := kinds.kind_of(each["apiVersion"], each["kind"]):
                objects.setdefault(kind, []).append(json.dumps(each).encode())
        return objects

    live = by_kind(world.objects)
    replayed = by_kind(encode_saved(live, NOW, frozenset(), ())["items"])
    expected = plan(decode_snapshot(live), NOW)
    assert plan(decode_snapshot(replayed), NOW) == expected
    assert expected.verdicts["team/waits"].reason.code == "NoPoolFits"
    assert len({str(each.reason) for each in expected.pools[0].node_groups[0].machines if each.reason}) == 4
