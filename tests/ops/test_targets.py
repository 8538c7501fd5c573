"""The kernels on other instruction sets and threading layers, and their cache."""

import os
import re
import shutil
import sys
from pathlib import Path

import numba
import pytest
from llvmlite import binding

from gnnrun.ops.cpu import launch, target
from gnnrun.ops.cpu.aggregate import make_dot_routine, make_sum_routine
from gnnrun.ops.cpu.attention_routines import (
    make_backward_routine,
    make_dots_routine,
    make_forward_routine,
)
from gnnrun.ops.cpu.memory import load_masked, store_vector
from gnnrun.ops.cpu.relation_linear import make_product_routine
from gnnrun.ops.cpu.tiles import Floats, Int
from tests.ops.run_all_kernels import hash_dropout_masks
from tests.support import run_command

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_every_kernel_with_these_lanes_and_from_two_threads(lanes):
    """On workqueue, Numba's last resort, two threads inside kernels would abort the process."""
    settings = {"GNNRUN_LANES": str(lanes), "NUMBA_THREADING_LAYER": "workqueue"}
    process = run_command(
        "-m", "tests.ops.run_all_kernels", command=[sys.executable], env=os.environ | settings
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.split() == [str(lanes), "workqueue", hash_dropout_masks()]


def count_arm_branches(routine):
    """The conditional branches in a routine, once it is compiled for AArch64."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(opt=2)
    module = binding.parse_assembly(routine.inspect_llvm())
    module.triple, module.data_layout = "aarch64-linux-gnu", str(machine.target_data)
    assembly = machine.emit_assembly(module)
    return len(re.findall(r"^\s+(b\.\w\w|cbn?z|tbn?z)\s", assembly, re.MULTILINE))


def test_inner_loops_on_arm_have_no_branch_for_each_lane(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))  # cached code has no LLVM form

    def make_masked_routine(x: Floats, count: Int) -> None:
        store_vector(x, 0, load_masked(x, 64, count))

    assert count_arm_branches(launch.compile_routine(make_masked_routine)) >= target.LANES
    makers = (
        make_sum_routine,
        make_forward_routine,
        make_backward_routine,
        make_dots_routine,
        make_product_routine,
    )
    for make_routine in (*makers, make_dot_routine):
        unmasked_branches, ragged = (count_arm_branches(make_routine(1, dim)) for dim in (4, 31))
        assert 0 < ragged <= unmasked_branches <= 10


def test_the_cache_key_follows_the_lanes_and_every_source_file(tmp_path, monkeypatch):
    directory = shutil.copytree(
        Path(launch.__file__).parent, tmp_path / "cpu", ignore=shutil.ignore_patterns("__pycache__")
    )
    keys = [launch.compute_cache_key(directory)]
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    make_sum_routine(1, 3)
    (index,) = (tmp_path / "cache").rglob("*.nbi")
    assert f"sum_tile_1_3_1_{keys[0]}" in index.name
    for path in directory.glob("*.py"):
        path.write_text(path.read_text() + "\n")
        keys.append(launch.compute_cache_key(directory))
    monkeypatch.setattr(target, "LANES", 2)
    keys.append(launch.compute_cache_key(directory))
    assert len(set(keys)) == len(keys) > 10


def test_models_load_neither_dgl_nor_numba_and_a_gat_needs_no_dgl():
    program = """if True:
        import sys, torch
        from gnnrun import graph
        from gnnrun import models
        assert not {"dgl", "numba"} & set(sys.modules)
        edges = graph.Graph(torch.tensor([0]), torch.tensor([1]), 2, 2)
        models.GAT(8, 8)(edges, torch.ones(2, 8))
        assert "dgl" not in sys.modules
    """
    process = run_command("-c", program, command=[sys.executable])
    assert process.returncode == 0, process.stderr
