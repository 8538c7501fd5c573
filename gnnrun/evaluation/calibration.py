"""Probability calibration and decision thresholds, fitted on a validation split.

Except for `fit_temperature`, each function solves C binary problems at once. It takes ``logits``
[C, K] and labels ``y`` [C, K], which are 0, 1, or NaN where missing. Each problem has at most two
parameters, so the K examples may be few.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax
from scipy.special import logit as log_odds

MIN_EXAMPLES = 20  # with fewer, only a threshold that the user requests is fitted
MIN_CLASS_EXAMPLES = 5  # for `is_underpredicted`
PRIOR_EXAMPLES = 100  # minority examples at which labels and probabilities have equal weight
MIN_F1_GAIN = 0.002  # for a threshold to move away from 0
LOG_SCALE_BOUNDS = (-3.0, 3.0)
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 100, 1e-4
CHUNK_SIZE = 2**17  # elements of a temporary array, so that it stays in the cache


def _run_in_chunks(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Wrap ``function(logits, y, ...)``, whose result is [..., C], to take a few rows at a time."""

    @wraps(function)
    def run_chunks(logits: np.ndarray, y: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        num_chunks = max(1, min(len(logits), logits.size // CHUNK_SIZE))
        chunks = zip(np.array_split(logits, num_chunks), np.array_split(y, num_chunks), strict=True)
        return np.concatenate([function(*chunk, *args, **kwargs) for chunk in chunks], axis=-1)

    return run_chunks


@_run_in_chunks
def fit_platt(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return [2, C] the positive scale and the shift that fit ``logits`` to ``y`` (Platt 1999).

    The shift and the logarithm of the scale have standard normal priors. Newton's method finds the
    mode of the posterior, with each step clipped to [-1, 1].
    """
    is_known, y = ~np.isnan(y), np.nan_to_num(y)
    sums = np.stack([y.sum(1), (expit(logits) * is_known).sum(1)])
    observed, expected = log_odds((sums + 1) / (is_known.sum(1) + 2))
    log_scale, shift = np.zeros(len(y)), observed - expected
    for _ in range(MAX_NEWTON_STEPS):
        scaled = logits * np.exp(log_scale)[:, None]
        probability = expit(scaled + shift[:, None]) * is_known
        residual, variance = probability - y, probability * (1 - probability)
        slope, shift_gradient = np.vecdot(residual, scaled), residual.sum(1) + shift
        # The Hessian is [[scale_curvature, coupling], [coupling, shift_curvature]].
        scale_curvature = np.vecdot(variance * scaled, scaled) + slope.clip(0) + 1
        coupling, shift_curvature = np.vecdot(variance, scaled), variance.sum(1) + 1
        ratio = coupling / shift_curvature
        scale_step = (slope + log_scale - ratio * shift_gradient) / (
            scale_curvature - ratio * coupling
        )
        scale_step = log_scale - (log_scale - scale_step.clip(-1, 1)).clip(*LOG_SCALE_BOUNDS)
        shift_step = (shift_gradient / shift_curvature - ratio * scale_step).clip(-1, 1)
        log_scale, shift = log_scale - scale_step, shift - shift_step
        if np.abs([scale_step, shift_step]).max(initial=0) < NEWTON_TOLERANCE:
            break
    return np.stack([np.exp(log_scale), shift])


def fit_temperature(logits: np.ndarray, y: np.ndarray) -> float:
    """Return the one scale that fits ``logits`` [K, C] to the classes ``y`` [K] (Guo et al. 2017).

    Its logarithm has a standard normal prior.
    """
    from scipy.optimize import minimize

    def compute_loss_and_gradient(log_scale: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, true_class = logits * np.exp(log_scale), (np.arange(len(y)), y)
        log_probability = log_softmax(scaled, axis=1)
        slope = np.vdot(np.exp(log_probability), scaled) - scaled[true_class].sum()
        return log_scale @ log_scale / 2 - log_probability[true_class].sum(), slope + log_scale

    result = minimize(compute_loss_and_gradient, np.zeros(1), jac=True, bounds=[LOG_SCALE_BOUNDS])
    return float(np.exp(result.x[0]))


@_run_in_chunks
def select_f1_threshold(logits: np.ndarray, y: np.ndarray, macro: bool = True) -> np.ndarray:
    """Return [C] the thresholds on calibrated ``logits`` that have the best F1.

    With ``macro``, F1 is the mean over the positive and the negative class. The best threshold on
    few labels overfits, so each label is blended with its calibrated probability, and has less
    weight the fewer examples the minority class has.
    """
    count, positives = (mask.sum(1, keepdims=True) for mask in (~np.isnan(y), y > 0))
    minority = np.minimum(positives, count - positives)
    y = (minority * y + PRIOR_EXAMPLES * expit(logits)) / (minority + PRIOR_EXAMPLES)
    positives = np.nansum(y, axis=1, keepdims=True)

    def compute_f1(predicted: np.ndarray, true_positives: np.ndarray) -> np.ndarray:
        positive_f1 = 2 * true_positives / np.maximum(predicted + positives, 1e-9)
        true_negatives = count - predicted - positives + true_positives
        negative_f1 = 2 * true_negatives / (2 * count - predicted - positives + 1e-9)
        return (positive_f1 + negative_f1) / 2 if macro else positive_f1

    thresholds, predicted, true_positives = _enumerate_thresholds(logits, y)
    f1, is_above = np.nan_to_num(compute_f1(predicted, true_positives)), (logits > 0) & (y >= 0)
    f1_at_zero = compute_f1(is_above.sum(1)[:, None], y.sum(1, where=is_above)[:, None])[:, 0]
    return np.where(f1.max(1) > f1_at_zero + MIN_F1_GAIN, _take_argmax(thresholds, f1), 0.0)


@_run_in_chunks
def select_recall_threshold(logits: np.ndarray, y: np.ndarray, min_recall: float) -> np.ndarray:
    """Return [C] the highest thresholds on ``logits`` whose recall is at least ``min_recall``."""
    thresholds, _, true_positives = _enumerate_thresholds(logits, y)
    return _take_argmax(thresholds, true_positives / (y > 0).sum(1)[:, None] >= min_recall)


@_run_in_chunks
def select_precision_threshold(
    logits: np.ndarray, y: np.ndarray, min_precision: float
) -> np.ndarray:
    """Return [C] the thresholds on ``logits`` that have the best recall at ``min_precision``.

    Where no threshold reaches it, the highest precision that one does reach is used.
    """
    thresholds, predicted, true_positives = _enumerate_thresholds(logits, y)
    precision = true_positives / predicted
    is_precise = precision >= np.minimum(min_precision, np.nanmax(precision, 1, keepdims=True))
    return _take_argmax(thresholds, np.where(is_precise, true_positives, 0))


def is_underpredicted(num_predicted: np.ndarray, num_true: np.ndarray) -> np.ndarray:
    """Return [C] whether each class is predicted less than half as often as it occurs."""
    return (num_true >= MIN_CLASS_EXAMPLES) & (2 * num_predicted < num_true)


def _enumerate_thresholds(logits: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the descending thresholds [C, K], and the examples and the positives above each.

    A threshold is midway between two logits, so that rounding moves no example across it. The
    number of positives is NaN where the two logits are equal, or the label is missing.
    """
    logits = np.where(np.isnan(y), -np.inf, logits)
    order = np.argsort(-logits, axis=1)
    upper = np.take_along_axis(logits, order, 1)
    lower = np.pad(upper[:, 1:], ((0, 0), (0, 1)), constant_values=-np.inf)
    true_positives = np.where(upper > lower, np.take_along_axis(y, order, 1).cumsum(1), np.nan)
    thresholds = (upper + np.where(lower > -np.inf, lower, upper - 1)) / 2
    return thresholds, np.arange(1, y.shape[1] + 1), true_positives


def _take_argmax(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values)), keys.argmax(1)]
