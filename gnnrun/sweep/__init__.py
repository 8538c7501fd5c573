"""Hyperparameter search with Optuna, on the validation split only."""
