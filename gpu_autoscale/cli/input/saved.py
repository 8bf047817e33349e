"""Reads the files that stand in for a cluster: a snapshot, `oc get` output or a must-gather."""

import re
import time
from contextlib import suppress
from pathlib import Path

from gpu_autoscale.cli.input.files import Object, files_below, objects_in, read_documents, read_objects
from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.codec.ours import snapshot_file
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.model.errors import UserError

HEARTBEAT_SECONDS = 900  # a live cluster always has a timestamp younger than this
_NEVER_READ = ("customresourcedefinitions", "machineconfigs", "apirequestcounts", "secrets", "clusterserviceversions")
_PAST_TIMES = re.compile(rb'"(?:creationTimestamp|last\w+Time|lastTimestamp|renewTime)": ?"([-0-9T:]{19})[.0-9]*Z"')


def read_saved(path: str) -> Reading:
    name = "standard input" if path == "-" else path
    reading = Reading(0, origin=name)
    objects = (
        _read_must_gather(Path(path), reading)
        if path != "-" and Path(path).is_dir()
        else read_objects(path, from_cluster=True)
    )
    if file := next(filter(snapshot_file.is_saved, objects), None):
        header = snapshot_file.decode_header(file, name)
        reading.add(objects_in([file.get("items")], name))
        reading.now, reading.read, reading.forbidden = header.now, set(header.read), list(header.forbidden)
        reading.unavailable, reading.left_out = list(header.unavailable), list(header.unreadable)
        return reading
    reading.add(objects)
    if not reading.read:
        raise UserError(f"{name} holds no nodes, pods or MachineSets.", "Save one with `oc gpu-autoscale snapshot`.")
    reading.now = _time_taken(reading, time.time() if path == "-" else Path(path).stat().st_mtime)
    return reading


def _read_must_gather(folder: Path, reading: Reading) -> list[Object]:
    """A must-gather is large, and some of its files are cut off or are not objects at all."""
    objects: list[Object] = []
    for file in files_below(folder):
        if file.stem in _NEVER_READ or file.parent.name in _NEVER_READ:
            continue
        try:
            found = objects_in(read_documents(file, from_cluster=True), str(file))
            objects += [each for each in found if evidence.kind_of(each) or snapshot_file.is_saved(each)]
        except UserError as error:
            reading.skipped.append(error.cause)
    return objects


def _time_taken(reading: Reading, saved_at: float) -> float:
    """When the objects were read. A copied file's own time is too late: every deadline would seem to have passed."""
    stamps = (stamp for items in reading.objects.values() for raw in items for stamp in _PAST_TIMES.findall(raw))
    with suppress(UserError):
        newest = parse_time(max(stamps, default=b"").decode())
        if newest and not 0 <= saved_at - newest < HEARTBEAT_SECONDS:
            return newest
    return saved_at
