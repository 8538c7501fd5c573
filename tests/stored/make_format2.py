"""Generate the format-2 fixtures from synthetic data, with commit af64782.

    PYTHONPATH=<a checkout of that commit> python tests/stored/make_format2.py tests/stored/format2

Never regenerate them with later code: they represent the run directories that users have.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from make import (
    SMALL,
    add_missing_values,
    generate_fixtures,
    kill_sweep,
    make_table_overrides,
    record_finished_run,
    record_killed_run,
    run_command,
    sample_pairs,
    write_commands,
    write_table,
)

MODULES = "gnnrun.runs.run", "gnnrun.training.trainer"
PEOPLE = [*make_table_overrides("people", "friends"), "dataset.label=team"]
FACTS = [*make_table_overrides(None, "facts"), "task=link"]
PAYMENTS = [*make_table_overrides(None, "payments"), "dataset.directed=true"]
FRAUD = [*PAYMENTS, "task=edge", "dataset.label=fraud"]
TIMED_FRAUD = [word.replace("payments", "timed_payments") for word in FRAUD]
MESSAGES = [
    *make_table_overrides("users", "timed_messages"),
    "dataset.columns.time=step",
    "task=link",
]
MOLECULES = [*make_table_overrides("atoms", "bonds"), "dataset.label=toxic", "task=graph"]
FINISHED = {
    "node": [*PEOPLE, "model.labels=true", *SMALL],
    # The default GAT, on several relations that are read as undirected.
    "link": [*FACTS, *SMALL],
    "directed_link": [*FACTS, "dataset.directed=true", "model=rgcn", *SMALL],
    "nbfnet": [*FACTS, "dataset.directed=true", "model=nbfnet", "model.layers=2", *SMALL],
    # The date column is a feature here, and the split is random.
    "edge": [*FRAUD, *SMALL],
    "timed_edge": [*TIMED_FRAUD, "dataset.columns.time=date", "dataset.label_delay=2d", *SMALL],
    "timed_link": [*MESSAGES, "task.periods=4", *SMALL],
    "linked_tables": ["--config-dir=conf", "dataset=shop", "model=rgcn", *SMALL],
    "graph": [*MOLECULES, *SMALL],
}
KILLED = {
    "killed_node": [*PEOPLE, "model.labels=true", *SMALL],
    "killed_link": [*FACTS, "model=rgcn", *SMALL],
}
SWEEP = ["sweep", *PEOPLE, "model.hidden=16", "model.layers=1", "wandb.mode=disabled"]
SWEEP += ["sweep.workers=1", "sweep.final_seeds=1", "sweep.keep=1"]
SWEEPS = {
    "sweep": [*SWEEP, "sweep.trials=2", "trainer.epochs=4"],
    "killed_sweep": [*SWEEP, "sweep.trials=4", "trainer.epochs=12", "model=gat,gcn"],
}
SHOP = {
    "defaults": ["tables", "_self_"],
    "nodes": [
        {"path": "tables/customers.csv", "type": "customers", "columns": {"time": "joined"}},
        {"path": "tables/products.csv", "type": "products"},
        {
            "path": "tables/orders.csv",
            "type": "orders",
            "keys": {"customer": "customers", "product": "products"},
        },
    ],
    "examples": [{"path": "tables/churn.csv", "type": "customers"}],
    "columns": {"time": "date"},
    "label": "churn",
    "label_delay": "10d",
}
START = np.datetime64("2024-01-01")


def write_people(random, node_count=60):
    team = np.arange(node_count) % 3
    sentence = "likes long walks by the river and reads old books about ships on rainy days"
    ids = np.array([f"p{index:02}" for index in range(node_count)])
    write_table(
        "people",
        id=ids,
        age=add_missing_values(random, 20 + 5 * team + random.integers(15, size=node_count)),
        income=np.exp(random.normal(10, 2, node_count)).round(2),
        city=add_missing_values(random, random.choice(["Oslo", "Lima", "Pune"], node_count)),
        about=[" ".join(random.choice(sentence.split(), 8)) for _ in ids],
        joined=START + random.integers(1000, size=node_count),
        tags=["|".join(random.choice(list("abc"), 2, replace=False)) for _ in ids],
        vector=[str(random.normal(size=3).round(2).tolist()) for _ in ids],
        team=add_missing_values(random, np.array(["red", "green", "blue"])[team]),
    )
    src, dst = sample_pairs(random, 150, node_count)
    write_table("friends", src=ids[src], dst=ids[dst])


def write_edges(random):
    src, dst = sample_pairs(random, 120, 20)
    write_table("facts", src=src, dst=dst, relation=random.choice(["near", "likes"], len(src)))

    src, dst = sample_pairs(random, 160, 25)
    amount = random.lognormal(3, 1, len(src)).round(2)
    write_table(
        "payments",
        src=src,
        dst=dst,
        amount=amount,
        channel=random.choice(["web", "branch"], len(src)),
        date=START + random.integers(60, size=len(src)),
        fraud=np.where(np.log(amount) + random.normal(size=len(src)) > 3.3, "yes", "no"),
    )

    src, dst = sample_pairs(random, 160, 22)
    write_table("messages", src=src, dst=dst, step=random.integers(50, size=len(src)))


def write_shop(random):
    write_table(
        "customers",
        id=range(20),
        region=random.choice(["east", "west"], 20),
        joined=START + random.integers(10, size=20),
    )
    write_table("products", id=range(6), price=random.uniform(2, 30, 6).round(2))
    write_table(
        "orders",
        id=range(120),
        date=START + 10 + random.integers(120, size=120),
        customer=random.integers(20, size=120),
        product=random.integers(6, size=120),
        quantity=random.integers(1, 5, 120),
    )
    period, customer = np.divmod(np.arange(120), 20)
    churn = random.choice(["yes", "no"], 120)
    write_table("churn", id=customer, date=START + 20 * (period + 1), churn=churn)
    Path("conf/dataset").mkdir(parents=True)
    Path("conf/dataset/shop.yaml").write_text(yaml.safe_dump(SHOP, sort_keys=False))


def write_molecules(random):
    graph, atom = np.divmod(np.arange(100), 5)
    element, toxic = random.choice(list("CNO"), 100), np.where(graph % 2, "yes", "no")
    write_table("atoms", graph=graph, id=atom, element=element, toxic=toxic)
    src, order = atom[atom > 0], random.choice(["single", "double"], 80)
    write_table("bonds", graph=graph[atom > 0], src=src, dst=random.integers(src), order=order)


def write_users(random):
    """Give each node distinct features, or rounding would decide the ranks of equivalent nodes."""
    write_table("users", id=range(22), activity=random.normal(size=22).round(2))


def write_distinct_times():
    """Copy the event tables without tied times, with which this release depends on row order."""
    payments, messages = (pd.read_csv(f"tables/{name}.csv") for name in ("payments", "messages"))
    dates = pd.to_datetime(payments.date) + pd.to_timedelta(payments.index, "min")
    write_table("timed_payments", **payments.assign(date=dates))
    write_table("timed_messages", **messages.assign(step=200 * messages.step + messages.index))


def make_runs():
    random = np.random.default_rng(0)
    for write_tables in (write_people, write_edges, write_shop, write_molecules, write_users):
        write_tables(random)
    write_distinct_times()
    commands = write_commands(FINISHED | KILLED | SWEEPS)
    for name in FINISHED:
        record_finished_run(name, commands[name])
    for name in KILLED:
        record_killed_run(name, commands[name], MODULES)
    run_command(*commands["sweep"])
    kill_sweep(commands["killed_sweep"], "runs/killed_sweep")


if __name__ == "__main__":
    generate_fixtures(make_runs)
