"""A real browser: Chromium or Chrome from PATH, or else one that is installed now."""

import os
import shutil
import subprocess
import sys

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def find_or_install() -> str | None:
    """The browser's path, or None for Playwright's own."""
    if not _on_path() and shutil.which("apt-get") and os.geteuid() == 0:
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for verb in (["update"], ["install", "--no-install-recommends", "chromium"]):
            subprocess.run(["apt-get", "-qqy", "-o", "DPkg::Lock::Timeout=300", *verb], env=quiet, check=False)
    if not _on_path() and subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"]).returncode:
        raise RuntimeError("The tests need a browser and could not install one. Put Chromium or Chrome on PATH.")
    return _on_path()


def _on_path() -> str | None:
    return next(filter(None, map(shutil.which, NAMES)), None)
