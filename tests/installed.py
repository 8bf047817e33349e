"""Install the project as a user would, away from the checkout, and run what needs no cluster.

python -m tests.installed dist/*.whl
python -m tests.installed git+file://$PWD --python python3.13
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.tools import ROOT, binary

JOBS = "name,submit_seconds,run_seconds,gpus\nfirst,0,3600,2\nsecond,600,1800,8\n"
# Each command, and something that it prints.
CHECKS = (
    ("gpu-autoscale demo", "GPU-hours"),
    ("gpu-autoscale simulate jobs.csv", "stock"),
    ("gpu-autoscale audit --demo", "GPU-hours"),
    ("gpu-autoscale manifests --advisor", "--dry-run"),
    ("python context.py", "Containerfile"),
    ("gpu-autoscale run --help", "--max-gpus"),
    ("oc gpu-autoscale --help", "Usage: oc gpu-autoscale"),
    ("oc gpu-autoscale manifests", "kind: CustomResourceDefinition"),
)


def check(source, python, folder):
    programs = folder / "venv/bin"
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    install = [
        "install",
        "-qq",
        "--no-compile",
        "--disable-pip-version-check",
        "--constraint",
        ROOT / "constraints.txt",
        source,
    ]
    subprocess.run([programs / "pip", *install], check=True)
    (folder / "jobs.csv").write_text(JOBS)
    (folder / "context.py").write_text("from gpu_autoscale.cli.install.image import context; print(*context())")
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{binary('oc').parent}", "PYTHONPATH": ""}
    passed = True
    for command, expected in CHECKS:
        done = subprocess.run(command.split(), cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode == 0 and expected in done.stdout:
            print(f"ok      {command}")
        else:
            print(f"FAILED  {command}: status {done.returncode}, wanted {expected!r}\n{done.stdout}{done.stderr}")
            passed = False
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a wheel, or anything else that pip installs")
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not check(arguments.source, arguments.python, Path(folder)))


if __name__ == "__main__":
    main()
