"""Times each command whole, on small and large generated CSV files, with W&B offline.

    python -m scripts.benchmark commands [--nodes 1000 100000] [SCENARIO ...]

A graph has ten edges for each node, and a few of its nodes are hubs. Training is cut to three
epochs, so that the time around them shows. A first, untimed round compiles the kernels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from time import perf_counter

import numpy as np
import pandas as pd

BRIEF = "trainer.epochs=3"
NODES = "dataset=tables dataset.nodes=nodes.csv dataset.edges=edges.csv"
TEAMS = f"{NODES} dataset.label=team"
PAYMENTS = "task=edge dataset=tables dataset.edges=payments.csv dataset.label=fraud"
PAYMENTS += " dataset.directed=true"
TRIPLES = "task=link dataset=tables dataset.edges=triples.csv dataset.directed=true"
MOLECULES = "task=graph dataset=tables dataset.nodes=atoms.csv dataset.edges=bonds.csv"
PAIR = "src=1 dst=2"

# Each scenario's commands run in order, under the names that the table gives them.
SCENARIOS = {
    "nodes": {
        "`inspect`": f"inspect {TEAMS}",
        "train": f"{TEAMS} {BRIEF} run_dir=runs/teams",
        "`evaluate`": "evaluate run=runs/teams",
        "`predict`": "predict run=runs/teams output=teams.csv",
        "`predict queries=`": "predict run=runs/teams queries=queries.csv output=one.csv",
        "`explain node=`": "explain run=runs/teams node=1 output=why.html",
        "`baselines`": f"baselines {TEAMS}",
        "`serve`, until it answers": "serve run=runs/teams port=0",
        "train, `loader=neighbor`": f"{TEAMS} {BRIEF} loader=neighbor",
        "train, `model=gatv2`": f"{TEAMS} {BRIEF} model=gatv2",
        "`sweep` of 4 trials": f"sweep {TEAMS} {BRIEF} sweep.trials=4 run_dir=runs/sweep",
        "`report` of those runs": "report runs=runs output=report.html",
    },
    "text": {
        "train, with text, dates and tags": f"{TEAMS} dataset.nodes=texts.csv {BRIEF} run_dir=text",
        "`predict`": "predict run=text output=text.csv",
    },
    "edges": {
        "train": f"{PAYMENTS} dataset.exclude=[date] {BRIEF} run_dir=fraud",
        "`predict`": "predict run=fraud output=flagged.csv",
        "`explain src= dst=`": f"explain run=fraud {PAIR} output=why.html",
        "`baselines`": "baselines run_dir=fraud",
    },
    "links": {
        "train, `model=rgcn`": f"{TRIPLES} model=rgcn {BRIEF} run_dir=links",
        "`predict queries=`": "predict run=links queries=queries.csv relation=r0 output=links.csv",
        "`explain src= dst=`": f"explain run=links {PAIR} relation=r0 output=why.html",
        "train, `model=nbfnet`": f"{TRIPLES} model=nbfnet {BRIEF}",
    },
    "time": {
        "train": f"{NODES} dataset.edges=payments.csv dataset.examples=leavers.csv "
        f"dataset.label=leaves dataset.columns.time=date {BRIEF} run_dir=timed",
        "`predict at=`": "predict run=timed at=2025-01-01 output=next.csv",
    },
    "graphs": {
        "train": f"{MOLECULES} dataset.label=weight {BRIEF} run_dir=molecules",
        "`predict`": "predict run=molecules output=molecules.csv",
    },
}


def write_tables(size: int) -> None:
    random, count = np.random.default_rng(0), 10 * size

    def draw_dates(rows: int) -> np.ndarray:
        return np.datetime64("2024-01-01") + random.integers(365, size=rows)

    def draw_phrases(words: int, vocabulary: int, separator: str) -> list[str]:
        word_ids = (vocabulary * random.random((size, words)) ** 3).astype(int)
        return [separator.join(f"w{word}" for word in row) for row in word_ids]

    nodes = pd.DataFrame(random.normal(size=(size, 8)).round(3)).add_prefix("f")
    nodes["id"], nodes["office"] = range(size), random.choice(["Oslo", "Turin", "Lima"], size)
    nodes["team"] = np.array(["red", "green", "blue"])[np.digitize(nodes.f0 + nodes.f1, [-1, 1])]
    nodes.to_csv("nodes.csv", index=False)
    texts = {
        "bio": draw_phrases(20, 20_000, " "),
        "skills": draw_phrases(3, 50, "|"),
        "joined": draw_dates(size),
    }
    nodes.assign(**texts).to_csv("texts.csv", index=False)
    pd.DataFrame({"id": [1]}).to_csv("queries.csv", index=False)
    leavers = {"id": nodes.id, "date": draw_dates(size), "leaves": nodes.f2 > 0.5}
    pd.DataFrame(leavers).to_csv("leavers.csv", index=False)

    hubs_first = (size * random.random(count) ** 2).astype(int)
    edges = pd.DataFrame({"src": random.integers(size, size=count), "dst": hubs_first})
    edges.loc[0] = 1, 2
    edges.to_csv("edges.csv", index=False)
    relations = np.char.add("r", (np.arange(count) % 8).astype(str))
    edges.assign(relation=relations).to_csv("triples.csv", index=False)
    amount = random.lognormal(3, 1, count).round(2)
    fraud = amount * random.random(count) > 60
    edges.assign(amount=amount, date=draw_dates(count), fraud=fraud).to_csv(
        "payments.csv", index=False
    )

    graph, atom = np.divmod(np.arange(10 * size), 25)  # chains, with a bond for each other edge
    atoms = pd.DataFrame(
        {"graph": graph, "id": atom, "element": random.choice(list("CNOS"), count)}
    )
    atoms["weight"] = (atoms.element == "S").groupby(graph).transform("sum") + 0.5
    atoms.to_csv("atoms.csv", index=False)
    bonds = pd.DataFrame({"graph": graph, "src": atom, "dst": atom - 1})[atom > 0]
    bonds.assign(order=random.choice(["single", "double"], len(bonds))).to_csv(
        "bonds.csv", index=False
    )


def time_command(arguments: str) -> float:
    """Until the command ends, or until a server says that it is ready."""
    started, command = perf_counter(), [sys.executable, "-m", "gnnrun", *arguments.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        is_serving = any(line.startswith("Serving on") for line in process.stdout)
        if is_serving:
            process.terminate()
        else:
            process.wait()
        seconds = perf_counter() - started
    if process.returncode and not is_serving:
        sys.exit(f"This failed: gnnrun {arguments}")
    return seconds


def time_scenario(scenario: str, size: int) -> list[float]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_tables(size)
        return list(map(time_command, SCENARIOS[scenario].values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--nodes", type=int, nargs="+", default=[1_000, 100_000])
    parser.add_argument("--cold", action="store_true", help="leave out the untimed round")
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "offline"
    print(f"| data | command | {' | '.join(f'{size:,} nodes' for size in options.nodes)} |")
    print("|---|---|" + "--:|" * len(options.nodes))
    for scenario in options.scenarios:
        if not options.cold:
            time_scenario(scenario, min(options.nodes))
        by_size = [time_scenario(scenario, size) for size in options.nodes]
        for name, *seconds in zip(SCENARIOS[scenario], *by_size, strict=True):
            print(
                f"| {scenario} | {name} | {' | '.join(f'{s:.1f}' for s in seconds)} |", flush=True
            )
