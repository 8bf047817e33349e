"""Builds and pushes the image, the bundle and the catalog, which name each other by digest, and writes an SBOM."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_autoscale import __version__
from gpu_autoscale.cli.install.manifests import NAME, SOURCE
from gpu_autoscale.cli.output import as_yaml
from release import olm


def run(*command: str | Path) -> None:
    print("+", *command, flush=True)
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


def publish(builder: str, repository: str, folder: Path, *flags: str) -> str:
    """The pushed image, by digest."""
    tagged = f"{repository}:{__version__}"
    run(builder, "build", *flags, "--tag", tagged, "--file", folder / "Containerfile", folder)
    with tempfile.NamedTemporaryFile("r") as digest:
        run(builder, "push", "--digestfile", digest.name, tagged)
        return f"{repository}@{Path(digest.name).read_text().strip()}"


def write_sbom(wheel: Path, sbom: Path) -> None:
    """Of the Python packages that the image has, which are those of a fresh install under the same constraints."""
    with tempfile.TemporaryDirectory() as folder:
        pip, python = (sys.executable, "-m", "pip"), Path(folder) / "bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        run(*pip, "--python", python, "install", "-qq", "--constraint", SOURCE / "constraints.txt", wheel)
        run(sys.executable, "-m", "cyclonedx_py", "environment", "--output-reproducible", "--output-file", sbom, python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registry", help="such as registry.example.com/platform")
    parser.add_argument("--builder", default="podman", help="podman or buildah")
    parser.add_argument("--base-image", help="in place of UBI")
    parser.add_argument("--opm-image", default="quay.io/operator-framework/opm:latest")
    given, dist = parser.parse_args(), SOURCE / "dist"
    repository = f"{given.registry.rstrip('/')}/{NAME}"
    base = ["--build-arg", f"BASE_IMAGE={given.base_image}"] if given.base_image else []

    [wheel] = dist.glob("*.whl")
    write_sbom(wheel, dist / "sbom.cdx.json")
    image = publish(given.builder, repository, SOURCE, *base)
    olm.write_bundle(dist / "bundle", image)
    bundle = publish(given.builder, f"{repository}-bundle", dist / "bundle")
    olm.write_catalog(dist / "catalog", image, bundle, given.opm_image)
    catalog = publish(given.builder, f"{repository}-catalog", dist / "catalog")
    (dist / "subscription.yaml").write_text(as_yaml(olm.subscription(catalog)))
    (dist / "image-set.yaml").write_text(as_yaml([olm.image_set(catalog)]))
    print(f"image    {image}\nbundle   {bundle}\ncatalog  {catalog}")


if __name__ == "__main__":
    main()
