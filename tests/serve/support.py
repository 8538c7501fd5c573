"""Generated tables, small runs, and requests as data frames."""

import json

import numpy as np
import pandas as pd
import torch

import gnnrun
from tests.preprocessing.tables.support import QUICK

NEW_NODE = {"id": "new", "office": "Oslo", "trips": 1, "years": 2.5, "remote": True}
NODE_COUNT = 120  # nodes; with so few edges, most are beyond a model's reach


def generate_tables(rng, ids, num_edges, options, size=NODE_COUNT):
    """Return nodes with ``ids``, and edges among the first ``size`` nodes."""
    ids = np.array(ids)
    nodes = pd.DataFrame({"id": ids, "kind": rng.choice(["a", "b", "c"], len(ids))})
    src, dst = rng.integers(size, size=(2, num_edges))
    edges = pd.DataFrame({"src": src, "dst": dst})
    if "bare" not in options:
        nodes["mass"] = rng.normal(size=len(ids))
        nodes["colour"] = rng.choice(list("rgbcmykwopqs"), len(ids))
    if "types" in options:
        nodes["type"] = np.where(ids % 2, "odd", "even")
        edges["relation"] = rng.choice(["likes", "knows"], num_edges)
    if "weights" in options:
        edges["weight"] = rng.random(num_edges) + 0.1
    if "amounts" in options:
        edges["amount"] = rng.lognormal(size=num_edges)
    return nodes, edges


def train_perturbed(nodes, edges, settings, label="kind"):
    """With rng weights added, since a new residual block ignores its messages."""
    overrides = [f"{key}={value}" for key, value in (QUICK | {"trainer.epochs": 1}).items()]
    overrides += [f"dataset.label={label or 'null'}", *settings.split()]
    trained = gnnrun.train(overrides, nodes=nodes, edges=edges)
    torch.manual_seed(0)
    for weight in trained.predictor.model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return trained


def request_predictions(service, **fields):
    rows = {k: v.to_dict("records") for k, v in fields.items() if isinstance(v, pd.DataFrame)}
    return pd.DataFrame(service.answer(json.dumps(fields | rows))["predictions"])


def assert_same_predictions(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=2e-5, rtol=2e-5)


def concat_rows(old, new):
    return pd.concat([old, new], ignore_index=True)
