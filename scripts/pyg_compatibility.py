"""Lets PyG 2.8, the peer in tests and benchmarks, run on Python 3.15 and torch 2.16."""

import sys
import typing
from types import ModuleType

import torch


def import_pyg() -> ModuleType:
    """Import ``torch_geometric``, replacing the two removed functions that it calls."""
    if "torch_geometric" not in sys.modules:
        if not hasattr(torch.jit, "script"):
            torch.jit.script = lambda scripted: scripted  # it then runs eagerly, as PyG's layers do
        evaluate_type = typing._eval_type

        def evaluate_without_type_params(value, globalns, localns, type_params=(), **options):
            return evaluate_type(value, globalns, localns, type_params, **options)

        if sys.version_info >= (3, 15):  # type_params became a required argument
            typing._eval_type = evaluate_without_type_params
    import torch_geometric

    return torch_geometric
