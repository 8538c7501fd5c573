"""Trains the papers' recipes and our tuned ones, and prints their test scores beside the papers'.

Runs are kept, so the same command continues after an interruption, or only prints again.
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import gnnrun
from gnnrun.config.compose import compose_config

FIRST_SEED = 100  # the first seed of a tuned recipe; tuning used lower ones
BITCOIN_BY_TIME = "dataset=bitcoin_otc dataset.columns.time=time"


class Row(NamedTuple):
    overrides: str
    seeds: range
    published: str = ""  # Veličković et al. 2018, or Schlichtkrull et al. 2018


def get_seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def build_ppi_overrides(model: str) -> str:
    """Another model, with the depth, width and training that were tuned for GAT."""
    tuned, defaults = (compose_config([f"model={name}", "dataset=ppi"]) for name in ("gat", model))
    overrides = [f"model={model}", "dataset=ppi"]
    for section in ("model", "task", "trainer"):
        for key, value in tuned[section].items():
            is_shared = key in defaults[section] and key not in ("name", "_target_")
            if is_shared and value != defaults[section][key]:
                overrides.append(f"{section}.{key}={value}")
    return " ".join(overrides)


ROWS = {
    "ppi-paper": Row("model=gat dataset=ppi recipe=paper", range(1), "0.973 ± 0.002"),
    "cora-paper": Row("model=gat dataset=cora recipe=paper", range(10), "0.830 ± 0.007"),
    "citeseer-paper": Row("model=gat dataset=citeseer recipe=paper", range(10), "0.725 ± 0.007"),
    "pubmed-paper": Row("model=gat dataset=pubmed recipe=paper", range(10), "0.790 ± 0.003"),
    "aifb-paper": Row("model=rgcn dataset=aifb recipe=paper", range(10), "0.958"),
    "mutag-paper": Row("model=rgcn dataset=mutag recipe=paper", range(10), "0.732"),
    "ppi": Row("model=gat dataset=ppi", get_seeds(3), "0.973 ± 0.002"),
    "cora": Row("model=gat dataset=cora", get_seeds(10), "0.830 ± 0.007"),
    "citeseer": Row("model=gat dataset=citeseer", get_seeds(10), "0.725 ± 0.007"),
    "pubmed": Row("model=gat dataset=pubmed", get_seeds(10), "0.790 ± 0.003"),
    "fb15k237": Row("model=rgcn dataset=fb15k237", range(1), "0.248"),
    "wn18rr": Row("model=rgcn dataset=wn18rr", range(1)),
    "esol": Row("model=gat dataset=esol", get_seeds(5)),
    "bace": Row("model=gat dataset=bace", get_seeds(5)),
    "bitcoin_otc": Row("model=gat dataset=bitcoin_otc", get_seeds(3)),
    "bitcoin_otc-time": Row(f"{BITCOIN_BY_TIME} dataset.label_delay=0", get_seeds(1)),
    "bitcoin_otc-time-no-labels": Row(BITCOIN_BY_TIME, get_seeds(1)),
    "f1": Row("dataset=f1", get_seeds(3)),
    "ppi-constant": Row("dataset=ppi model.attention=constant", get_seeds(1), "0.934 ± 0.006"),
    "ppi-global": Row("dataset=ppi model.attention=global", get_seeds(1)),
    "ppi-gcn": Row(build_ppi_overrides("gcn"), get_seeds(1)),
    "ppi-sage": Row(build_ppi_overrides("sage"), get_seeds(1), "0.768"),
    "ppi-mlp": Row(build_ppi_overrides("mlp"), get_seeds(1), "0.422"),
    # Published by Zhu et al. 2021.
    "wn18rr-nbfnet": Row("model=nbfnet dataset=wn18rr", get_seeds(1), "0.551"),
    "fb15k237-nbfnet": Row("model=nbfnet dataset=fb15k237", range(1), "0.415"),
    "drug_disease-nbfnet": Row("model=nbfnet dataset=drug_disease", get_seeds(1)),
}
ROWS |= {
    f"grail-{split}": Row(f"model=nbfnet dataset=grail dataset.split={split}", range(3))
    for split in ("fb237_v1", "fb237_v2", "WN18RR_v1")
}
ROWS |= {
    f"{data}-{model}": Row(f"model={model} dataset={data}", get_seeds(seeds))
    for data, seeds in (("acm", 3), ("umls", 3), ("drug_disease", 1))
    for model in ("rgcn", "rgat", "rsage", "gcn", "mlp")
}


def measure_row(name: str, directory: Path) -> str:
    row, validation, scores, seconds = ROWS[name], [], [], []
    for seed in row.seeds:
        where = f"seed={seed}", f"run_dir={directory / name}/seed={seed}", "wandb.mode=disabled"
        run = gnnrun.train([*row.overrides.split(), *where]).run
        metric = run.result["metric"]
        if run.result["val"]:
            validation.append(run.result["val"][metric])
        scores.append(run.result["test"][metric])
        seconds.append(sum(record["train/seconds"] for record in run.history))
    deviation = f" ± {statistics.stdev(scores):.4f}" if len(scores) > 1 else ""
    val = f"{statistics.fmean(validation):.4f}" if validation else ""
    cells = (
        name,
        metric,
        val,
        f"{statistics.fmean(scores):.4f}{deviation}",
        len(scores),
        row.published,
    )
    return f"| {' | '.join(map(str, cells))} | {statistics.fmean(seconds):.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--output", type=Path, default=Path("runs/reproduce"))
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    print("| row | metric | validation | test | seeds | published | training, s |")
    print("|---|---|--:|---|--:|---|--:|")
    for name in options.rows:
        print(measure_row(name, options.output), flush=True)
