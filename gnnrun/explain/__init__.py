"""Explanations of predictions: occlusion, attention weights and each relation's contribution."""
