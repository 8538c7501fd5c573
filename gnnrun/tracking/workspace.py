"""Build a W&B workspace for the keys that gnnrun logs."""

from collections.abc import Sequence
from typing import Any

from gnnrun.errors import ConfigError, UserError
from gnnrun.runs.scores import LOWER_IS_BETTER
from gnnrun.tracking.session import has_credentials


def build_workspace(entity: str, project: str, metric: str, swept: Sequence[str]) -> Any:
    """Build panels for ``entity``/``project``, ranked by ``metric``, over the keys ``swept``."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views
    except ImportError:
        raise ConfigError("This needs W&B's library: pip install wandb-workspaces") from None

    score = f"val/{metric}"

    def plot_lines(*keys: str) -> list[Any]:
        return [panels.LinePlot(title=key, x="epoch", y=[key]) for key in keys]

    axes: list[Any] = [*map(panels.Config, swept), panels.SummaryMetric(score)]
    tables = ["relations"] if metric == "mrr" else ["labels", "confusion"]
    sections = {
        "Best run": [
            panels.BarPlot(title=f"best {score}", metrics=[score]),
            *plot_lines(score, "train/loss"),
        ],
        "Hyperparameters": [
            panels.ParameterImportancePlot(with_respect_to=score),
            panels.ParallelCoordinatesPlot([panels.ParallelCoordinatesPlotColumn(a) for a in axes]),
            panels.LinePlot(title="attention entropy", x="epoch", metric_regex="^attention/"),
        ],
        "Errors": [panels.WeavePanelSummaryTable(table_name=f"val/{name}") for name in tables],
        "Cost": plot_lines(
            "train/lr", "train/seconds", "train/examples_per_second", "peak_memory_gb"
        ),
    }
    order = views.Ordering(views.Summary(score), ascending=metric in LOWER_IS_BETTER)
    return views.Workspace(
        entity=entity,
        project=project,
        name=f"gnnrun: {score}",
        sections=[views.Section(name, members, is_open=True) for name, members in sections.items()],
        settings=views.WorkspaceSettings(x_axis="epoch"),
        runset_settings=views.RunsetSettings(order=[order]),
    )


def save_workspace(workspace: Any) -> str:
    """Send ``workspace`` to the server, and return its URL."""
    import wandb

    if not has_credentials():
        raise UserError("A workspace is stored on W&B's server. Run `wandb login` first.")
    try:
        return str(workspace.save().url)
    except wandb.Error as error:
        raise UserError(f"W&B did not save the workspace: {error}") from None
