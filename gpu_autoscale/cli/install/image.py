"""Builds the image in the cluster, from the files of this package."""

import hashlib
import tarfile
import tempfile
from functools import cache
from pathlib import Path

from gpu_autoscale import __version__
from gpu_autoscale.cli.install.manifests import NAME, PACKAGE, SOURCE, Document
from gpu_autoscale.cli.output import say
from gpu_autoscale.cluster.objects import Objects, reference, wait_until
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.model.errors import UserError

REPOSITORY = f"image-registry.openshift-image-registry.svc:5000/{NAME}/{NAME}"
BUILD_SECONDS = 1800
_ELSEWHERE = "Or build it elsewhere, as docs/install.md shows, and give --image."


@cache
def context() -> dict[str, Path]:
    """The files that the Containerfile needs, by their paths in a checkout."""
    code = (each for each in PACKAGE.rglob("*") if not {"__pycache__", "source"} & set(each.relative_to(PACKAGE).parts))
    files = {str(each.relative_to(PACKAGE.parent)): each for each in code}
    files |= {str(each.relative_to(SOURCE)): each for each in (SOURCE / "manifests").rglob("*")}
    files |= {name: SOURCE / name for name in "Containerfile pyproject.toml constraints.txt README.md LICENSE".split()}
    return {name.replace("\\", "/"): file for name, file in sorted(files.items()) if file.is_file()}


@cache
def tag() -> str:
    """It changes with the content, so an upgrade rolls out, and a second run builds nothing."""
    digests = [(name, hashlib.sha256(file.read_bytes()).hexdigest()) for name, file in context().items()]
    return f"{__version__}-{hashlib.sha256(repr(digests).encode()).hexdigest()[:12]}"


def build_objects() -> list[Document]:
    spec = {
        "source": {"type": "Binary", "binary": {}},
        "strategy": {"type": "Docker", "dockerStrategy": {"dockerfilePath": "Containerfile"}},
        "output": {"to": {"kind": "ImageStreamTag", "name": f"{NAME}:{tag()}"}},
    }
    stream = reference("image.openshift.io/v1", "ImageStream", NAME, NAME)
    return [stream, reference("build.openshift.io/v1", "BuildConfig", NAME, NAME) | {"spec": spec}]


def require_builds(objects: Objects) -> None:
    if not all(map(objects.kind_of, build_objects())):
        raise UserError("This cluster cannot build images.", "Build one as docs/install.md shows, and give --image.")


def write_context(archive: Path) -> None:
    with tarfile.open(archive, "w:gz", dereference=True) as tar:
        for name, file in context().items():
            tar.add(file, name)


def build(objects: Objects, oc: Oc) -> None:
    # A pod that is made before its account has the registry's pull secret never gets that.
    accounts = [reference("v1", "ServiceAccount", name, NAME) for name in (NAME, "builder")]
    if not wait_until(lambda: all((objects.get(each) or {}).get("imagePullSecrets") for each in accounts), 60):
        raise UserError("The integrated registry has given no pull secret.", f"Turn it on. {_ELSEWHERE}")
    if objects.get(reference("image.openshift.io/v1", "ImageStreamTag", f"{NAME}:{tag()}", NAME)):
        return
    say(f"Building {NAME}:{tag()}, which takes a few minutes. To watch: oc logs -f buildconfig/{NAME} -n {NAME}")
    with tempfile.TemporaryDirectory() as folder:
        write_context(archive := Path(folder) / "context.tar.gz")
        flags = (f"--namespace={NAME}", f"--from-archive={archive}", "--output=name")
        name = oc.run("start-build", NAME, *flags, seconds=600).strip().rpartition("/")[2]

    def status() -> Document:
        return dict((objects.get(reference("build.openshift.io/v1", "Build", name, NAME)) or {}).get("status", {}))

    wait_until(lambda: status().get("phase") not in ("New", "Pending", "Running"), BUILD_SECONDS)
    if (ended := status()).get("phase") != "Complete":
        cause = f"Build {name} has not completed: {ended.get('message') or ended.get('phase') or 'it is gone'}".rstrip(
            "."
        )
        raise UserError(f"{cause}.", f"Read `oc logs build/{name} -n {NAME}`, and run this again. {_ELSEWHERE}")
