"""The last release's client, out of git, to run beside today's."""

import subprocess
from pathlib import Path

from tests.harness.cache import CACHE, ROOT, made_once, python_path

COMMIT = "92275a8"
_PACKAGES = ("protos", "client")


def is_in_git() -> bool:
    """A shallow clone or an unpacked archive lacks it."""
    command = f"git cat-file -e {COMMIT}^{{commit}}"
    return subprocess.run(command, shell=True, cwd=ROOT, capture_output=True).returncode == 0


def environment() -> dict[str, str]:
    """With these variables, a Python process imports the release's client."""
    return {"PYTHONPATH": python_path(made_once(CACHE / f"client-{COMMIT}", _unpack))}


def _unpack(folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", COMMIT, *_PACKAGES], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
