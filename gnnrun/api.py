"""The Python API: `train`, `load`, and `baselines`. The commands call it too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gnnrun import ops
from gnnrun.config.experiment import load_dataset
from gnnrun.config.schema import Config, parse_config
from gnnrun.inference.output import validate_run_directory
from gnnrun.io.graph_objects import convert_graph_to_tables, get_default_label
from gnnrun.preprocessing.settings import File, parse_file_entries
from gnnrun.runs.run import Run, make_run_directory_name
from gnnrun.system import distributed
from gnnrun.system.global_state import preserve_global_state
from gnnrun.trained import Tables, Trained

__all__ = ["File", "Trained", "baselines", "load", "train"]


def train(
    config: Mapping[str, Any] | Sequence[str] = (),
    *,
    nodes: Tables = None,
    edges: Tables = None,
    graph: Any = None,
    config_dir: str | Path | None = None,
) -> Trained:
    """Train a model, or resume the run in ``run_dir``, and return the trained run.

    Args:
        config: Overrides as on the command line, ``["model=gat", "seed=1"]``, or as a mapping,
            ``{"model": "gat", "trainer.lr": 0.005}``.
        nodes: Node tables: a path, a data frame, an Arrow table, a `File`, or a list of them.
        edges: Edge tables, likewise. Either implies ``dataset=tables``.
        graph: A DGL, PyG or NetworkX graph, in place of ``nodes`` and ``edges``.
        config_dir: A directory of the user's YAML files.
    """
    from gnnrun.training import job  # imports W&B, which is slow

    with preserve_global_state(), distributed.join_process_group():
        parsed, tables = _parse_inputs(config, nodes, edges, graph, config_dir, "config")
        directory = parsed.run.run_dir or make_run_directory_name()
        validate_run_directory(directory, parsed.dataset.to_dict())
        job.train(parsed.with_run_dir(directory), Run(directory), tables=tables)
        return Trained(distributed.broadcast_from_rank0(lambda: directory), trust=True)


@preserve_global_state()
def baselines(
    config: Mapping[str, Any] | Sequence[str] = (),
    *,
    nodes: Tables = None,
    edges: Tables = None,
    graph: Any = None,
    config_dir: str | Path | None = None,
    config_name: str = "config",
) -> dict[str, Any]:
    """Return the scores of simpler methods on the split that `train` makes of the same arguments.

    With ``run_dir`` the scores are stored there, and compared with its runs. With nothing but the
    ``run_dir`` of a trained run, the data is that run's. ``config_name`` is the primary file in
    ``config_dir``; the other arguments are as for `train`.
    """
    from gnnrun.config.overrides import as_overrides, get_override_key
    from gnnrun.report.comparison import score_baselines

    parsed, tables = _parse_inputs(config, nodes, edges, graph, config_dir, config_name)
    directory = Path(parsed.run.run_dir).expanduser() if parsed.run.run_dir else None
    if directory:
        validate_run_directory(directory, parsed.dataset.to_dict())
    names_only_run = not tables and set(map(get_override_key, as_overrides(config))) == {"run_dir"}
    if directory and names_only_run and Run(directory).started:
        trained = load(directory, device="cpu", allow_unfinished=True)
        dataset = trained._get_sources(None, None, None, None).load_training_data()
        return score_baselines(trained.experiment.config, dataset, directory)
    return score_baselines(parsed, load_dataset(parsed, **tables), directory)


def _parse_inputs(
    config: Mapping[str, Any] | Sequence[str],
    nodes: Tables,
    edges: Tables,
    graph: Any,
    config_dir: str | Path | None,
    config_name: str,
) -> tuple[Config, dict[str, Any]]:
    """Return the validated config, and the given tables by their key in its ``dataset`` section."""
    # These import Hydra, which is slow, and which a trained run does not need.
    from gnnrun.config.compose import compose_config
    from gnnrun.config.configure import load_config
    from gnnrun.config.overrides import as_overrides

    has_tables = any(argument is not None for argument in (nodes, edges, graph))
    overrides = [*(["dataset=tables"] if has_tables else []), *as_overrides(config)]
    if graph is not None:
        nodes, edges = convert_graph_to_tables(graph)
        # A model or a config file may choose the task, so it is known only after composing.
        composed = parse_config(compose_config(overrides, config_dir, config_name))
        needs_labels = getattr(composed.task.target, "needs_labels", False)
        label = get_default_label(graph, [*nodes, *edges])
        if needs_labels and label and not composed.dataset.settings.get("label"):
            overrides = [f"dataset.label={label}", *overrides]
    given = {"nodes": nodes, "edges": edges}
    tables = {key: parse_file_entries(value) for key, value in given.items() if value is not None}
    stored = {key: [file.to_config() for file in files] for key, files in tables.items()}
    return load_config(overrides, config_dir, config_name, dataset=stored), tables


def load(
    folder: str | Path,
    trust: bool = False,
    device: ops.DeviceName = "auto",
    allow_unfinished: bool = False,
) -> Trained:
    """Load the run in the directory ``folder`` onto ``device``.

    Raises `RunError` for a run that names classes outside gnnrun, unless ``trust``, and for one
    that has not ended, unless ``allow_unfinished``.
    """
    trained = Trained(folder, trust, device, allow_unfinished)
    _ = trained.experiment  # so that an error is raised now
    return trained
