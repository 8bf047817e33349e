"""`gpu-autoscale ui` as a process."""

import os
import subprocess
from contextlib import contextmanager

from tests.e2e.rig.scaler import COMMAND
from tests.tools import free_port, until


@contextmanager
def serving(folder, kubeconfig, *flags):
    """Gives its origin, and the path of its log, whose first line is the address that it prints."""
    address = f"127.0.0.1:{free_port()}"
    log = folder / f"ui-{address}.log"
    command = [*COMMAND, "ui", "--listen", address, "--no-browser", *flags]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {"KUBECONFIG": str(kubeconfig)})
    try:
        until("the page", lambda: process.poll() is not None or log.read_text(), 60)
        assert process.poll() is None, log.read_text()
        yield f"http://{address}", log
        assert "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()
