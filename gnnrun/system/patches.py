"""Process-wide setup that must precede the import of DGL and Numba."""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from types import ModuleType

DGL_VERSION = "2.1.0"  # the bundled copy has no distribution metadata to ask


def prepare_dgl() -> None:
    """Make ``import dgl`` succeed silently on a torch and a Python that DGL 2.1 predates.

    ``dgl.graphbolt`` has binaries only up to torch 2.2, and fails to import without one. Nothing
    here uses it, so an empty module replaces it.
    """
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL prints, and writes to the home
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    # DGL's docstrings have invalid escape sequences, which warn when they are first compiled.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*/)?dgl([./]|$)")


def prepare_numba_cache() -> None:
    """Set ``NUMBA_CACHE_DIR`` if neither the package nor the home directory is writable."""
    candidates = (Path(__file__).parent.parent, os.path.expanduser("~"))
    if "NUMBA_CACHE_DIR" in os.environ or any(os.access(path, os.W_OK) for path in candidates):
        return
    directory = Path(tempfile.gettempdir(), f"gnnrun-kernels-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    # The cache holds code, so a directory that another user created in advance is unsafe.
    is_safe = directory.lstat().st_uid == os.getuid()
    os.environ["NUMBA_CACHE_DIR"] = (
        str(directory) if is_safe else tempfile.mkdtemp(prefix="gnnrun-")
    )
