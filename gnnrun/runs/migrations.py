"""Migrates the files of earlier formats to the current one, in memory. No file is rewritten.

A stored run keeps its model and its behaviour, whatever the defaults become. So a new setting needs
a line in `ADDED_SETTINGS`, with the value that reproduces the earlier behaviour. A changed default
needs nothing, because a run stores every value.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gnnrun.runs.schema_migration import migrate_schema_to_format3
from gnnrun.system.dotted import flatten_dict, with_values

FORMAT = 3  # of the runs and sweeps that this release starts


@dataclass(frozen=True)
class AddedSetting:
    """A setting that stored configs may lack, and the value that keeps their behaviour.

    If only some models, data sets, tasks or loaders have the setting, ``targets`` has the last
    parts of their ``_target_``, such as "GAT RGAT" or "from_tables".
    """

    key: str
    value: Any
    targets: str = ""

    def matches_config(self, config: Mapping[str, Any]) -> bool:
        section, dot, _ = self.key.partition(".")
        if dot and not isinstance(config.get(section), dict):
            return False  # a run stores no `sweep` section, and a sweep no `wandb`
        return not self.targets or _get_builtin_target(config, section) in self.targets.split()


# By the format that added them.
ADDED_SETTINGS: dict[int, list[AddedSetting]] = {
    2: [
        AddedSetting("task.ranked", "all", "LinkTask"),
        AddedSetting("task.hide", "pairs", "LinkTask"),
        AddedSetting("task.calibrate", False, "NodeTask GraphTask"),
        AddedSetting("task.precision", None, "NodeTask GraphTask"),
        AddedSetting("task.recall", None, "NodeTask GraphTask"),
        AddedSetting("task.sharpness", 2.0, "NodeTask"),
        AddedSetting("trainer.weigh_loss", False),
        AddedSetting("model.block", "plain"),
        AddedSetting("model.standardize", False),
        AddedSetting("model.drop_noise", False),
        AddedSetting("model.hops", 0),
        AddedSetting("model.bins", 0),
        AddedSetting("model.degrees", False),
        AddedSetting("model.labels", False),
        AddedSetting("model.vectors", False),
        AddedSetting("model.node_dropout", 0.0),
        AddedSetting("dataset.literal", True, "from_tables"),
        AddedSetting("dataset.examples", None, "from_tables"),
        AddedSetting("dataset.node_header", None, "from_tables"),
        AddedSetting("dataset.edge_header", None, "from_tables"),
        AddedSetting("dataset.src_type", None, "from_tables"),
        AddedSetting("dataset.dst_type", None, "from_tables"),
        AddedSetting("dataset.unknown_nodes", "error", "from_tables"),
        AddedSetting("dataset.numeric", [], "from_tables"),
        AddedSetting("dataset.text", [], "from_tables"),
        AddedSetting("dataset.label_source", [], "from_tables"),
        AddedSetting("dataset.tags", [], "from_tables"),
        AddedSetting("dataset.text_model", None, "from_tables"),
        AddedSetting("dataset.date_order", "auto", "from_tables"),
        AddedSetting("dataset.check_ranges", True, "from_tables"),
        AddedSetting("dataset.columns.time", None, "from_tables"),
        AddedSetting("dataset.split_times", None, "from_tables"),
        AddedSetting("dataset.label_delay", None, "from_tables"),
        AddedSetting("task.periods", 32, "LinkTask"),
    ],
    3: [
        AddedSetting("task.pair_features", False, "LinkTask"),
        AddedSetting("model.relation_inputs", False, "GAT GATv2"),
        AddedSetting("dataset.time_format", "number", "from_tables"),
        AddedSetting("dataset.duration_unit", "stored", "from_tables"),
    ],
}

# By the format that renamed them: each weight's old and new key.
RENAMED_WEIGHTS: dict[int, dict[str, str]] = {
    2: {"task.relations": "task.decoder.relations"},
    3: {
        "task.labels.cut": "task.labels.threshold",
        "task.head.between.weight": "task.head.pair_map.weight",
        "task.head.factors.spread": "task.head.factors.std",
    },
}


def migrate_config(config: Mapping[str, Any], stored_format: int) -> dict[str, Any]:
    """Return a run's ``config`` (or a sweep's identity) of ``stored_format``, migrated."""
    stored_keys = flatten_dict(config)
    missing = {
        added.key: added.value
        for later_format in range(stored_format + 1, FORMAT + 1)
        for added in ADDED_SETTINGS[later_format]
        if added.matches_config(config) and added.key not in stored_keys
    }
    migrated = with_values(config, missing)
    if stored_format < 2 and _get_builtin_target(migrated, "task") == "LinkTask":
        _drop_label(migrated["dataset"])
    if stored_format < 2 and _get_builtin_target(migrated, "dataset") == "from_tables":
        _accept_every_label(migrated["dataset"])
    return migrated


def migrate_manifest(manifest: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``manifest`` migrated, given the unmigrated ``config``. Its ``format`` is kept."""
    is_planetoid = _get_builtin_target(config, "dataset") == "planetoid"
    if manifest["format"] < 2 and is_planetoid and config["dataset"].get("normalize"):
        schema = manifest["schema"]
        preprocessing = _make_row_normalization(schema["node_types"][0]["width"])
        manifest = manifest | {"schema": schema | {"preprocessing": preprocessing}}
    if manifest["format"] < 3 and "schema" in manifest:
        manifest = manifest | {"schema": migrate_schema_to_format3(manifest["schema"])}
    return manifest


def migrate_weight_name(stored_name: str, stored_format: int) -> str:
    """Return the current key of a weight. In a checkpoint it has a prefix, such as ``best/``."""
    prefix, slash, name = stored_name.rpartition("/")
    for later in range(stored_format + 1, FORMAT + 1):
        name = RENAMED_WEIGHTS[later].get(name, name)
    return prefix + slash + name


def migrate_sweep(record: dict[str, Any]) -> dict[str, Any]:
    """Return the ``record`` of ``sweep.json`` migrated. It is idempotent, and keeps ``format``."""
    return record | {"identity": migrate_identity(record["identity"], record["format"])}


def migrate_identity(identity: Mapping[str, Any], stored_format: int) -> dict[str, Any]:
    """Return a sweep's ``identity`` migrated. Its ``sweep`` section is partial, and is kept."""
    return migrate_config(identity, stored_format) | {"sweep": identity["sweep"]}


def _make_row_normalization(width: int) -> dict[str, Any]:
    """Format 1 did not record that it scaled each row to sum to 1, so new tables went unscaled."""
    zeros, ones = [0.0] * width, [1.0] * width
    column = {"role": "vector", "name": "x", "width": width, "flag_missing": False, "range": None}
    column |= {"knee": zeros, "mean": zeros, "spread": ones, "fill": zeros, "normalize": True}
    return {"columns": {"node": [column]}, "ids": {}, "roles": []}


def _drop_label(dataset: dict[str, Any]) -> None:
    """Format 1 let a link run name a label. That only excluded the column from the inputs."""
    if dataset.get("label") is None:
        return
    dataset["exclude"] = _ensure_list(dataset["exclude"]) + _ensure_list(dataset["label"])
    dataset |= {"label": None, "label_kind": "auto", "unlabelled": None}


def _accept_every_label(dataset: dict[str, Any]) -> None:
    """Format 1 accepted a label such as -1 as a class."""
    if dataset.get("label") is not None and dataset.get("unlabelled") is None:
        dataset["unlabelled"] = []


def _ensure_list(names: str | list[str]) -> list[str]:
    return names if isinstance(names, list) else [names]


def _get_builtin_target(config: Mapping[str, Any], section: str) -> str | None:
    target = str(config.get(section, {}).get("_target_"))
    return target.rpartition(".")[2] if target.startswith("gnnrun.") else None
