"""Generate the format-1 fixtures from synthetic data, with commit 7f28c7b.

    PYTHONPATH=<a checkout of that commit> python tests/stored/make_format1.py tests/stored/format1

Never regenerate them with later code: they represent the run directories that users have.
"""

import numpy as np
import pandas as pd
from make import (
    SMALL,
    add_missing_values,
    generate_fixtures,
    kill_run,
    kill_sweep,
    make_table_overrides,
    record_finished_run,
    record_killed_run,
    run_command,
    sample_pairs,
    write_commands,
    write_table,
)

import gnnrun

MODULES = "gnnrun.run", "gnnrun.trainer"
SYNTHETIC = ["dataset.nodes=30", "dataset.graphs=2", "dataset.held_out=1"]
PEOPLE = [*make_table_overrides("people", "friends"), "dataset.label=kind"]
TOPICS = ["dataset.label=topics", "dataset.validation=0.2"]
FINISHED = {
    "node": [*PEOPLE, *SMALL],
    "multilabel": [*make_table_overrides("papers", "cites"), *TOPICS, "model=sage", *SMALL],
    "link": [*make_table_overrides(None, "facts"), "task=link", "model=rgcn", *SMALL],
    "link_with_label": [*PEOPLE, "task=link", "model=gcn", *SMALL],
    "graph": [
        *make_table_overrides("atoms", "bonds"),
        "dataset.label=toxic",
        "task=graph",
        "model=gcn",
        *SMALL,
    ],
    "number": [*make_table_overrides("shops", "roads"), "dataset.label=code", "model=gcn", *SMALL],
    "synthetic": [*SYNTHETIC, *SMALL],
}
# Two of these commands have a setting with no effect, which that release accepted.
KILLED = {
    "killed_node": [*PEOPLE, "model.output_heads=2", *SMALL],
    "killed_link": [*PEOPLE, "task=link", "model=rgcn", "model.bases=2", *SMALL],
    "killed_neighbor": [*SYNTHETIC, "loader=neighbor", "loader.batch_size=32", *SMALL],
}
GRID = ["-m", "seed=0,1", *SYNTHETIC, *SMALL]
SWEEP = ["sweep", *PEOPLE, "model.hidden=16", "model.layers=1", "wandb.mode=disabled"]
SWEEP += ["sweep.workers=1", "sweep.final_seeds=1", "sweep.keep=1"]
SWEEPS = {
    "sweep": [*SWEEP, "sweep.trials=2", "trainer.epochs=4"],
    "killed_sweep": [*SWEEP, "sweep.trials=4", "trainer.epochs=12", "model=gat,gcn"],
}


def write_tables():
    random = np.random.default_rng(0)
    size = 60
    kind = np.arange(size) % 3
    sentence = "likes long walks by the river and reads old books about ships on rainy days"
    words = sentence.split()
    write_table(
        "people",
        id=[f"p{index:02}" for index in range(size)],
        age=add_missing_values(random, 20 + 10 * kind + random.integers(15, size=size)),
        income=np.exp(random.normal(10, 2, size)).round(2),
        city=add_missing_values(random, random.choice(["Oslo", "oslo", "Lima", "Pune"], size)),
        member=random.choice(["yes", "no"], size),
        about=[" ".join(random.choice(words, 8)) for _ in range(size)],
        joined=np.datetime64("2020-01-01") + random.integers(1000, size=size),
        tags=["|".join(random.choice(list("abc"), 2, replace=False)) for _ in range(size)],
        vector=[str(random.normal(size=3).round(2).tolist()) for _ in range(size)],
        train_mask=random.random(size) < 0.6,
        kind=np.where(np.arange(size) % 20 == 7, "", np.where(np.arange(size) < 10, -1, kind)),
    )
    src, dst = sample_pairs(random, 150, size)
    write_table(
        "friends",
        src=[f"p{index:02}" for index in src],
        dst=[f"p{index:02}" for index in dst],
        since=random.integers(1990, 2020, len(src)),
    )

    topics = [random.choice(["art", "law", "sea"], 1 + i % 2, replace=False) for i in range(40)]
    write_table(
        "papers",
        id=range(40),
        pages=random.integers(4, 40, 40),
        score=random.normal(size=40).round(2),
        topics=["|".join(names) for names in topics],
        split=["train"] * 28 + ["test"] * 12,
    )
    src, dst = sample_pairs(random, 80, 40)
    write_table("cites", src=src, dst=dst, weight=random.uniform(0.5, 2, len(src)).round(2))

    src, dst = sample_pairs(random, 120, 25)
    write_table("facts", src=src, dst=dst, relation=random.choice(["near", "likes"], len(src)))

    graph, atom = np.divmod(np.arange(100), 5)
    element = random.choice(list("CNO"), 100)
    write_table(
        "atoms", graph=graph, id=atom, element=element, toxic=np.where(graph % 2, "yes", "no")
    )
    write_table(
        "bonds", graph=graph[atom > 0], src=atom[atom > 0], dst=random.integers(atom[atom > 0])
    )

    codes = np.tile(
        np.delete(np.arange(30), 17), 5
    )  # 17 is missing, so that release inferred a number
    write_table("shops", id=range(145), size=random.normal(size=145).round(2), code=codes)
    src, dst = sample_pairs(random, 150, 145)
    write_table("roads", src=src, dst=dst)


def train_on_frames(run_directory):
    nodes, edges = (pd.read_csv(f"tables/{name}.csv") for name in ("papers", "cites"))
    gnnrun.train([*TOPICS, *SMALL, f"run_dir={run_directory}"], nodes=nodes, edges=edges)


def make_runs():
    write_tables()
    commands = write_commands(FINISHED | KILLED | SWEEPS | {"killed_grid": GRID})
    for name in FINISHED:
        record_finished_run(name, commands[name])
    for name in KILLED:
        record_killed_run(name, commands[name], MODULES)
    kill_run(lambda: run_command(*commands["killed_grid"]), "runs/killed_grid/seed=1", MODULES)
    kill_run(lambda: train_on_frames("runs/killed_frames"), "runs/killed_frames", MODULES)
    run_command(*commands["sweep"])
    kill_sweep(commands["killed_sweep"], "runs/killed_sweep")


if __name__ == "__main__":
    generate_fixtures(make_runs)
