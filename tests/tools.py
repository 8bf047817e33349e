"""The real programs that tests run, installed from conda-forge on first use."""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import secrets
import socket
import time
from pathlib import Path

PACKAGES = ("etcd", "kubernetes-server=1.34", "kubernetes-client=1.34", "openshift-cli", "prometheus")
ROOT = Path(__file__).resolve().parent.parent


def binary(name: str) -> Path:
    """The path of etcd, kube-apiserver, kube-scheduler, kube-controller-manager, kubectl, oc or prometheus."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-autoscale"
    prefix = cache / f"tools-{hashlib.sha256(' '.join(PACKAGES).encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _install(prefix)
                complete.touch()
    path = prefix / "bin" / name
    if not path.exists():
        raise RuntimeError(f"{name} is not among the programs of {', '.join(PACKAGES)} in {prefix}.")
    return path


def _install(prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    async def fetch():
        records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:
        raise RuntimeError(
            f"The tests need {', '.join(PACKAGES)} from conda-forge, and installing them into {prefix} failed: "
            f"{error}. Check the network and the free disk space, then run the tests again."
        ) from None


def free_port() -> int:
    """Below the range of outgoing connections, so that it is still free when a server has started."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(22_000)))
            return probe.getsockname()[1]


def until(what: str, condition, seconds: float = 60, every: float = 0.1):
    """Wait for `condition()` to be true, and return its value. The deadline is generous: it only ends a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g} s for {what}")
        time.sleep(every)
    return value
