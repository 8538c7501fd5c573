"""Tables with timestamps: Bitcoin OTC's ratings and Formula 1's results."""

from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow.compute as pc
from pyarrow import csv

from gnnrun.datasets.builders import make_table_loader
from gnnrun.datasets.download import fetch_file, make_github_url, validate_counts
from gnnrun.io.entry import File
from gnnrun.preprocessing.settings import parse_file_entries

BITCOIN_URL = make_github_url(
    "Starkiller13/LFN_project", "afdf7f1e69d824f6044380969559fec91cfeee13", "data/"
)
F1_URL = make_github_url(
    "TracingInsights/RaceData", "7688b1dc932d89374f8693a78fc9687c813e3e55", "data/"
)
WINDOW = pd.Timedelta(days=30)
VALIDATION_START, TEST_START = pd.Timestamp("2005-01-01"), pd.Timestamp("2010-01-01")
HELD_OUT_WINDOWS = 40  # in each of validation and test
FINISHED_STATUS = 1


@make_table_loader
def load_bitcoin_otc(settings: dict[str, Any]) -> dict[str, Any]:
    """Load the trust ratings of 5,881 traders (Kumar et al. 2016). The label is ``rating < 0``.

    The column ``time``, in seconds, exists only if ``dataset.columns.time`` names it.
    """
    path = fetch_file("bitcoin_otc", BITCOIN_URL + settings["edges"])
    table = csv.read_csv(path, csv.ReadOptions(column_names=["src", "dst", "rating", "time"]))
    validate_counts("bitcoin_otc", ratings=(len(table), 35_592))
    table = table.append_column("negative", pc.less(table["rating"], 0))
    uses_time = settings["columns"].get("time") not in (None, "", "auto")
    return {"edges": table if uses_time else table.drop_columns("time")}


@make_table_loader
def load_f1(settings: dict[str, Any]) -> dict[str, Any]:
    """Load the linked tables of ``configs/dataset/f1.yaml``, whose paths name published files."""
    entries = parse_file_entries(settings["nodes"])
    return {
        "nodes": [replace(entry, path=_read_f1_table(entry.path)) for entry in entries],
        "examples": [File(build_driver_dnf_examples(), type="driver", columns={"id": "driverId"})],
    }


def _read_f1_table(name: str) -> pd.DataFrame:
    """Use pandas, because the last rows of races.csv are ragged, which `read_table` rejects."""
    return pd.read_csv(fetch_file("f1", F1_URL + name), na_values=r"\N", low_memory=False)


def build_driver_dnf_examples() -> pd.DataFrame:
    """Return the examples of RelBench's task ``driver-dnf`` (Robinson et al. 2024).

    Every 30 days, each driver who races within the next 30 is labelled by whether they fail to
    finish one of those races.
    """
    races, results = _read_f1_table("races.csv"), _read_f1_table("results.csv")
    race_time = pd.to_datetime(races.date + " " + races.time.fillna("00:00:00"))
    time = results.raceId.map(dict(zip(races.raceId, race_time, strict=True)))
    train_count = (VALIDATION_START - time.min()) // WINDOW
    dates = [VALIDATION_START - index * WINDOW for index in range(train_count, 0, -1)] + [
        start + index * WINDOW
        for start in (VALIDATION_START, TEST_START)
        for index in range(HELD_OUT_WINDOWS)
    ]
    results = results[["driverId"]].assign(dnf=results.statusId != FINISHED_STATUS)
    windows = [
        results[time.between(date, date + WINDOW, inclusive="right")].assign(date=date)
        for date in dates
    ]
    examples = pd.concat(windows).groupby(["date", "driverId"], as_index=False).dnf.any()
    split = (examples.date >= VALIDATION_START).astype(int) + (examples.date >= TEST_START)
    validate_counts("f1", examples=(split.value_counts().sort_index().tolist(), [11_411, 566, 702]))
    return examples[["driverId", "dnf", "date"]]
