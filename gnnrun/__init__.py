"""Train graph neural networks on DGL.

Importing this package loads neither torch nor DGL, so that ``--help`` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnnrun.system import patches

if TYPE_CHECKING:
    from gnnrun.api import File, Trained, baselines, load, train

__all__ = ["File", "Trained", "baselines", "load", "train"]
__version__ = "0.3.0"

patches.prepare_dgl()
patches.prepare_numba_cache()


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("gnnrun.api"), name)
    if name in ("errors", "graph", "models", "ops", "tasks"):
        return import_module(f"gnnrun.{name}")
    raise AttributeError(f"module 'gnnrun' has no attribute {name!r}")
