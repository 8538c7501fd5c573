"""The settings that only data with time uses, and those that only data without it uses."""

from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import Dataset


def find_inactive_time_settings(dataset: Dataset) -> dict[str, str]:
    """Map each dotted key that ``dataset``'s time, or lack of it, makes inactive to the reason."""
    if not dataset.schema.timed:
        keys = "dataset.split_times", "dataset.label_delay", "task.periods"
        return dict.fromkeys(keys, "It needs dataset.columns.time.")
    inactive = dict.fromkeys(
        ("task.steps_per_epoch", "task.hide", "task.hear_labels"),
        "With time, an example's inputs follow from its time and dataset.label_delay.",
    )
    if any(isinstance(data.examples, LinkExamples) for data in dataset.train):
        inactive["loader.batch_size"] = "A step of links is one of task.periods."
    return inactive | {"trainer.batch_size": "With time, set loader.batch_size."}
