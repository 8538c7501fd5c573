"""Benchmarks and result tables. Run them from the repository's root: ``python -m scripts.NAME``."""

from gnnrun.system.machine import tune_allocator

tune_allocator()  # for the peers too, and before torch is imported


def build_experiment(overrides: str, change_data=lambda data: data):
    """A new experiment, and its data with the task's examples."""
    from gnnrun.config.compose import compose_config
    from gnnrun.config.experiment import load_dataset, prepare_experiment
    from gnnrun.config.schema import parse_config

    config = parse_config(compose_config(overrides.split()))
    return prepare_experiment(config, change_data(load_dataset(config)))
