"""Build hook that bundles DGL, which publishes no wheel for Python 3.13 or later.

DGL's library uses no Python symbol, so the contents of its 3.12 wheel run on any Python through
ctypes. The hook downloads that wheel, verifies its hash, and adds it to ours.
"""

import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DGL_VERSION = "2.1.0"
# Binaries for torch 2.2 and older, and the Cython module for Python 3.12.
EXCLUDED_FILES = ("*_pytorch_*", "core.cpp", "core.cpython-*")


class DGLWheel(NamedTuple):
    platform_tag: str
    sha256: str


DGL_WHEELS = {
    ("Linux", "x86_64"): DGLWheel(
        "manylinux1_x86_64", "af9b5974d667d11b9b2dc153981241c248a314c1a54880d4a2af12a00470b78d"
    ),
    ("Linux", "aarch64"): DGLWheel(
        "manylinux2014_aarch64", "0f8605418e71191f7a4b43a5a6597e655512c7a48171ac042993d77c676f3092"
    ),
    ("Darwin", "arm64"): DGLWheel(
        "macosx_12_0_arm64", "ffebbfbbc2278861601fa44b533e3b4a6f21bbfd742542932cb3af0c7621cffc"
    ),
}


def select_dgl_wheel(system: str, machine: str) -> DGLWheel:
    if (system, machine) not in DGL_WHEELS:
        supported = ", ".join(map(" ".join, DGL_WHEELS))
        sys.exit(f"gnnrun does not support {system} {machine}. Supported platforms: {supported}.")
    return DGL_WHEELS[system, machine]


def extract_dgl(wheel: DGLWheel, directory: Path) -> Path:
    """Download ``wheel`` into ``directory``, and return its unpacked ``dgl`` package."""
    requirements = directory / "requirements.txt"
    requirements.write_text(f"dgl=={DGL_VERSION} --hash=sha256:{wheel.sha256}\n")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--require-hashes"]
    command += ["--only-binary=:all:", "--python-version=3.12", f"--platform={wheel.platform_tag}"]
    if subprocess.run(
        [*command, f"--dest={directory}", f"--requirement={requirements}"]
    ).returncode:
        sys.exit(f"pip could not download dgl=={DGL_VERSION} with SHA-256 {wheel.sha256}.")
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as archive:
        names = [
            name for name in archive.namelist() if not any(map(Path(name).match, EXCLUDED_FILES))
        ]
        archive.extractall(directory, names)
    return directory / "dgl"


class BundleDGL(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        wheel = select_dgl_wheel(platform.system(), platform.machine())
        self.temporary_directory = tempfile.TemporaryDirectory()
        package = extract_dgl(wheel, Path(self.temporary_directory.name))
        # DGL's wheel lacks its licence file, which is Apache 2.0 like ours.
        for name in ("LICENSE", "NOTICE"):
            (package / name).write_bytes(Path(self.root, name).read_bytes())
        key = "force_include_editable" if version == "editable" else "force_include"
        build_data[key][str(package)] = "dgl"
        build_data |= {"pure_python": False, "tag": f"py3-none-{wheel.platform_tag}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.temporary_directory.cleanup()
