import ast
import graphlib
import os
import re
import sys
import tomllib
import zipfile
from importlib import metadata
from itertools import chain
from pathlib import Path

import dgl
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import hatch_build
from gnnrun.runs.run import Run
from gnnrun.system.patches import DGL_VERSION
from tests.support import NO_WANDB, ROOT, TINY, run_command

# A module may import only from its own row and those below it.
LAYOUT = [
    "__main__",
    "cli __init__",
    "api trained",
    "serve sweep report explain",
    "inference",
    "training tracking config",
    "tasks evaluation loaders",
    "models sampling",
    "datasets",
    "splits preprocessing io",
    "storage graph ops runs",
    "system diagnostics errors",
]
LIBRARY_OWNERS = {
    "hydra": "cli config sweep",
    "wandb": "tracking",
    "numba": "ops graph sampling",
    "triton": "ops",
}


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_and_libraries_stay_in_their_packages():
    row = {name: index for index, names in enumerate(LAYOUT) for name in names.split()}
    for path in (ROOT / "gnnrun").rglob("*.py"):
        owner = path.relative_to(ROOT / "gnnrun").with_suffix("").parts[0]
        for library, *parts in (name.split(".") for name in iter_imports(path)):
            if library == "gnnrun" and parts:
                assert row[parts[0]] >= row[owner], f"{path} imports {parts[0]}"
            assert owner in LIBRARY_OWNERS.get(library, owner).split(), f"{path} imports {library}"


def iter_modules():
    for path in (ROOT / "gnnrun").rglob("*.py"):
        yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"), path


def test_imports_make_no_cycle():
    """Those inside functions count too. The package itself loads the API only when it is used."""
    paths, needs = dict(iter_modules()), {}
    for name, path in paths.items():
        imported = {i if i in paths else i.rpartition(".")[0] for i in iter_imports(path)}
        needs[name] = imported & paths.keys() - {name, "gnnrun"}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(paths)


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {canonicalize_name(Requirement(line).name) for line in listed}
    providers = metadata.packages_distributions()
    for _, path in iter_modules():
        for library in {
            name.split(".")[0] for name in iter_imports(path)
        } - sys.stdlib_module_names:
            names = set(map(canonicalize_name, providers.get(library, [library])))
            assert names & (declared | {"gnnrun", "dgl"}), f"{path} imports {library}"
        assert "unittest" not in path.read_text()


def find_modules_with_condition(pattern):
    """Return the modules in which a condition, comparison or ``isinstance`` matches ``pattern``."""

    def iter_conditions(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.If | ast.IfExp | ast.While):
                yield node.test
            elif isinstance(node, ast.Match):
                yield node.subject
                yield from (case.pattern for case in node.cases)
            elif isinstance(node, ast.Compare | ast.BoolOp) or is_type_check(node):
                yield node

    def is_type_check(node):
        return isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")

    return {
        name.removeprefix("gnnrun.")
        for name, path in iter_modules()
        if any(re.search(pattern, ast.unparse(node)) for node in iter_conditions(path))
    }


def exclude_packages(names, *packages):
    return {name for name in names if not f"{name}.".startswith(tuple(f"{p}." for p in packages))}


def test_only_the_listed_modules_branch_on_the_task():
    names = find_modules_with_condition(
        r"\.level\b|\blevel (==|!=|in|not)|\b(Node|Edge|Graph|Link)(Task|Examples)\b"
    )
    task_packages = "tasks", "preprocessing.tables.example_builders", "explain", "serve"
    assert exclude_packages(names, *task_packages) == {
        "models.transductive_inputs",
        "preprocessing.dataset_statistics",
        "preprocessing.noise",
        "runs.migrations",
        "sampling.snapshots",
        "sampling.time_settings",
        "splits.links",
        "storage.example_hashes",
    }


def test_only_the_listed_modules_branch_on_time():
    names = find_modules_with_condition(r"\.(timed|times|clock)\b|has_time\(|\.time\b(?!\()")
    time_packages = "splits", "sampling", "storage", "io", "preprocessing"
    assert exclude_packages(names, *time_packages) == {
        "config.compose",
        "config.configure",
        "tasks.link.task",
    }


def test_a_predictor_needs_neither_hydra_the_trainer_nor_wandb():
    code = "import sys, gnnrun.inference.predictor; print(*sys.modules)"
    loaded = set(run_command("-c", code, command=[sys.executable]).stdout.split())
    assert "gnnrun.inference.predictor" in loaded
    assert not loaded & {"hydra", "wandb", "gnnrun.training.trainer"}


def test_the_parts_for_a_layer_load_on_first_use():
    code = "import sys, gnnrun; assert 'torch' not in sys.modules; "
    code += "gnnrun.graph.Graph, gnnrun.ops.aggregate, gnnrun.models.Layer"
    done = run_command("-c", code, command=[sys.executable])
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_wheel_bundles_dgl_and_compiles_its_kernels_once(tmp_path):
    hatchling = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    assert run_command(command=hatchling, cwd=ROOT).returncode == 0
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    assert "Apache License" in Path("site/dgl/LICENSE").read_text()
    assert not list(Path("site/dgl").rglob("*_pytorch_*"))
    environment = os.environ | {"PYTHONPATH": "site", "NUMBA_DEBUG_CACHE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode shows which DGL was imported
    first, second = (
        run_command(*TINY, "model=rgcn", NO_WANDB, f"run_dir={name}", env=environment)
        for name in "ab"
    )
    assert Run("b").result["status"] == "finished"
    assert list(Path("site/dgl").glob("__pycache__/heterograph.*"))
    assert "SyntaxWarning" not in first.stderr
    assert "Compiling CPU kernels" in first.stdout
    assert f"data saved to '{tmp_path}/site/gnnrun" in first.stdout
    assert "Compiling" not in second.stdout
    assert "data loaded" in second.stdout
    assert "data saved" not in second.stdout


def test_the_recorded_dgl_version_is_the_bundled_one():
    assert DGL_VERSION == hatch_build.DGL_VERSION == dgl.__version__


def test_the_build_names_an_unsupported_platform():
    with pytest.raises(SystemExit, match=r"^gnnrun does not support Windows AMD64\. Supported"):
        hatch_build.select_dgl_wheel("Windows", "AMD64")


def test_the_source_parses_on_the_python_of_gpu_images():
    for path in chain(*((ROOT / name).rglob("*.py") for name in ("gnnrun", "scripts", "tests"))):
        assert ast.parse(path.read_text(), path, feature_version=(3, 12))


@pytest.mark.parametrize("version", [(3, 12), (3, 14)])
def test_make_names_an_unsupported_python(version):
    Path("sitecustomize.py").write_text(f"import sys; sys.version_info = {version}")
    Path("pyproject.toml").touch()
    Path("hatch_build.py").touch()
    make = ["make", "-s", "-f", ROOT / "Makefile", "run", f"PYTHON={sys.executable}"]
    done = run_command(command=make, env=os.environ | {"PYTHONPATH": "."})
    assert done.stderr.startswith("gnnrun needs Python 3.15 or later, not {}.{}.".format(*version))
    assert not Path(".venv").exists()
