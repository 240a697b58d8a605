"""Installs the lab's tools once, into a cache folder, and prints the PATH entries that find them.

It needs only the standard library, so that any python3 from 3.11 on can run it.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CONDA_PACKAGES = [
    "kubernetes-server ==1.34.3",
    "etcd ==3.4.16",
    "kubernetes-helm ==4.2.0",
    "terraform ==1.15.5",
    "opentofu ==1.11.5",
    "actionlint ==1.7.12",
]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lastout-lab"

INSTALL_FROM_CONDA_FORGE = """
import asyncio, os, sys
from rattler import Gateway, VirtualPackage, install, solve

async def main(prefix, cache, *specs):
    gateway, host = Gateway(cache_dir=cache), VirtualPackage.detect()
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=host)
    await install(records, prefix, cache_dir=cache, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
"""


def once(name, recipe, build):
    """The folder for this recipe. It counts as built only once `build` has returned."""
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not (folder / ".complete").exists():
        print(f"installing the lab's {name} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        (folder / ".complete").touch()
    return folder / "bin"


def python_packages(folder):
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/python", "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
    subprocess.run([*pip, "-r", REQUIREMENTS], check=True, stdout=sys.stderr)


def main():
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("the lab needs Python 3.11 or later")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python = once("python", sys.version + REQUIREMENTS.read_text(), python_packages)

        def programs(folder):
            script = [python / "python", "-c", INSTALL_FROM_CONDA_FORGE, folder, CACHE / "downloads"]
            subprocess.run([*script, *CONDA_PACKAGES], check=True, stdout=sys.stderr)

        print(python, once("programs", str(CONDA_PACKAGES), programs), sep=os.pathsep)


if __name__ == "__main__":
    main()
