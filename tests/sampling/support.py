"""Generated tables with time, and short training runs on them."""

import numpy as np
import pandas as pd
import torch

import gnnrun

QUICK = {"trainer.epochs": 1, "model.hidden": 8, "wandb.mode": "disabled"}
END = 40  # times are integers below this, so that many are tied


def make_events(seed, start=0, ids=range(40), edges=400):
    """Return nodes, edges and examples from ``start`` on. The last two also use lower ids."""
    random, count = np.random.default_rng(seed), len(ids)

    def draw_times(size):
        return random.integers(start, END, size)

    def draw_nodes(size):
        return random.integers(ids.stop, size=size)

    nodes = {
        "id": ids,
        "size": random.normal(size=count),
        "when": np.where(np.arange(count) % 2, draw_times(count), start),
        "kind": random.choice(["a", "b"], count),
    }
    edge_columns = {
        "src": draw_nodes(edges),
        "dst": draw_nodes(edges),
        "relation": random.choice(["pays", "calls"], edges),
        "amount": random.lognormal(size=edges),
        "weight": random.random(edges) + 0.1,
        "when": draw_times(edges),
    }
    examples = {
        "id": draw_nodes(150),
        "when": draw_times(150),
        "left": random.choice(["no", "yes"], 150),
    }
    examples = pd.DataFrame(examples).drop_duplicates(["id", "when"])
    return pd.DataFrame(nodes), pd.DataFrame(edge_columns), examples


def train_temporal(nodes, edges, **settings):
    """Train with ``settings``, whose names have two underscores for each dot."""
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    config = QUICK | {"dataset.columns.time": "when"} | overrides
    return gnnrun.train(config, nodes=nodes, edges=edges)


def perturb_weights(trained):
    """Add noise to the weights, because those that are initialised to zero would hide a leak."""
    torch.manual_seed(0)
    for parameter in trained.predictor.model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return trained
