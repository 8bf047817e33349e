"""Snapshot files and support bundles."""

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_autoscale.cli import output
from gpu_autoscale.cli.input.files import BUNDLED_SNAPSHOT
from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.snapshot_file import encode_saved
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.operators import fault_of, is_nfd, is_operand
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.text import format_time
from gpu_autoscale.privacy.secrets import redacted

LOG_LINES, MOST_LOGS = 2000, 60


def snapshot_file(reading: Reading, *, as_yaml: bool = False) -> bytes:
    saved = encode_saved(
        reading.objects,
        reading.now,
        frozenset(reading.read),
        tuple(reading.forbidden),
        reading.unavailable,
        reading.left_out,
    )
    return (output.as_yaml([saved]) if as_yaml else json.dumps(saved, separators=(",", ":")) + "\n").encode()


def default_name(now: float, suffix: str) -> str:
    return f"gpu-autoscale-{re.sub('[-:]', '', format_time(now))}.{suffix}"


def write(path: Path, content: bytes) -> None:
    """Whole or not at all, and readable only by its owner."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def bundle(snapshot: bytes, reading: Reading, oc: Oc, scaler_namespace: str) -> bytes:
    """What `oc` could not fetch is listed in the bundle, and does not stop it."""
    analysis = reading.analyse()
    pods = _pods_to_log(analysis, scaler_namespace)
    namespaces = {scaler_namespace, kinds.MACHINE_API, *(pod.namespace for pod in pods)}
    fetches: dict[str, Callable[[], str]] = {
        **{
            f"events/{name}.txt": partial(oc.run, "get", "events", f"--namespace={name}") for name in sorted(namespaces)
        },
        **{f"logs/{pod.key}.log": partial(oc.logs, pod.namespace, pod.name, LOG_LINES) for pod in pods},
    }
    oc.run("version", "--client")  # with no `oc`, say so once
    buffer, missing = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive, ThreadPoolExecutor(4) as threads:
        archive.writestr(BUNDLED_SNAPSHOT, snapshot)
        for name, fetched in [(name, threads.submit(fetch)) for name, fetch in fetches.items()]:
            try:
                archive.writestr(name, redacted(fetched.result()))
            except UserError as error:
                missing.append(f"{name}: {error}\n")
        if missing:
            archive.writestr("missing.txt", redacted("".join(missing)))
            output.note(f"{len(missing)} of {len(fetches)} logs and event lists could not be read: see missing.txt.")
    return buffer.getvalue()


def _pods_to_log(analysis: Analysis, scaler_namespace: str) -> list[Pod]:
    """The controllers, and the per-node pods of GPU nodes, those in trouble first."""
    usable = {node.name: analysis.stage_of(node) is Stage.USABLE for node in analysis.gpu_nodes}
    # By namespace, how the names of their owners start. Other work may share a namespace with them.
    owners = {
        scaler_namespace: ("gpu-autoscale",),
        kinds.MACHINE_API: ("machine-api-controllers", "cluster-autoscaler"),
    }

    def is_wanted(pod: Pod) -> bool:
        if not (pod.node and pod.owner) or (pod.part_of_node and pod.node not in usable):
            return False
        if is_operand(pod, analysis) and (pod.part_of_node or pod.owner.name.startswith("gpu-operator")):
            return True
        return is_nfd(pod, analysis) or pod.owner.name.startswith(owners.get(pod.namespace, ()))

    pods = list(filter(is_wanted, analysis.snapshot.pods))
    pods.sort(key=lambda pod: (pod.part_of_node, not fault_of(pod, analysis), usable.get(pod.node, True)))
    return pods[:MOST_LOGS]
