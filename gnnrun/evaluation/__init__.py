"""Metrics, calibration, confidence intervals and baselines."""
