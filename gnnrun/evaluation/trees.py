"""Fits scikit-learn's gradient-boosted trees, and returns their predictions as a model's logits."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gnnrun.storage.graph_data import Split
from gnnrun.storage.schema import Labels
from gnnrun.system.progress import track_progress

MAX_ROUNDS, PATIENCE = 1000, 20  # with a validation split
FIXED_ROUNDS = 100  # without one
MIN_PROBABILITY = 1e-12

Arrays = Mapping[Split, np.ndarray]


def predict_tree_logits(
    labels: Labels, x: Mapping[Split, Tensor], y: Mapping[Split, Tensor], seed: int
) -> dict[Split, Tensor]:
    """Return [K, C] logits for each held-out split; nothing if ``x["train"]`` [K, F] is constant.

    Boosting stops early on the validation labels. The test labels in ``y`` are not read.
    """
    if not (is_varying := (x["train"] != x["train"][0]).any(0)).any():
        return {}
    features = {split: values[:, is_varying].numpy() for split, values in x.items()}
    targets = {split: y[split].view(len(y[split]), -1).numpy() for split in y if split != "test"}
    if labels.kind == "number":
        targets = {split: (v - labels.mean) / labels.std for split, v in targets.items()}
    num_classes = {"class": len(labels.names), "multilabel": 2, "number": 0}[labels.kind]
    by_column = [
        _fit_and_predict(features, {s: v[:, index] for s, v in targets.items()}, num_classes, seed)
        for index in track_progress(range(targets["train"].shape[1]), "fitting trees")
    ]
    outputs = {
        s: torch.tensor(np.stack([column[s] for column in by_column], 1)) for s in by_column[0]
    }
    is_binary = labels.kind == "multilabel"  # its logit is a difference of log-probabilities
    return {s: (v.diff() if is_binary else v).flatten(1).float() for s, v in outputs.items()}


def _fit_and_predict(x: Arrays, y: Arrays, num_classes: int, seed: int) -> Arrays:
    """Return [K, ``num_classes``] log-probabilities for each held-out split; for 0, [K, 1] values.

    A class that training lacks gets `MIN_PROBABILITY`.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    present = np.unique(y["train"][~np.isnan(y["train"])])
    is_usable = {s: np.isin(v, present) if num_classes else ~np.isnan(v) for s, v in y.items()}
    validation = {}
    if "val" in y and is_usable["val"].any():
        validation = {"X_val": x["val"][is_usable["val"]], "y_val": y["val"][is_usable["val"]]}
    trees = (HistGradientBoostingClassifier if num_classes else HistGradientBoostingRegressor)(
        learning_rate=0.05 if validation else 0.1,
        max_iter=MAX_ROUNDS if validation else FIXED_ROUNDS,
        early_stopping=bool(validation),
        n_iter_no_change=PATIENCE,
        min_samples_leaf=int(np.clip(is_usable["train"].sum() // 25, 2, 20)),
        l2_regularization=1.0,
        max_features=0.3 if x["train"].shape[1] > 10 else 1.0,
        random_state=seed,
    )
    if is_fitted := len(present) > 1:
        trees.fit(x["train"][is_usable["train"]], y["train"][is_usable["train"]], **validation)

    def predict_split(features: np.ndarray) -> np.ndarray:
        if not num_classes:
            values = trees.predict(features) if is_fitted else np.full(len(features), present.sum())
            return values[:, None]
        probability = np.zeros((len(features), num_classes))
        probability[:, present.astype(int)] = trees.predict_proba(features) if is_fitted else 1
        return np.log(probability.clip(MIN_PROBABILITY))

    return {split: predict_split(features) for split, features in x.items() if split != "train"}
