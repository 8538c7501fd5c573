# @package _global_
# What the tuned citation recipes share: the paper's Cora model, a shorter schedule, and a loss on
# the unlabelled nodes. Chosen by validation loss over seeds, each at its best temperature.
defaults:
  - /recipe/paper/gat-cora-node@_global_
  - _self_
task:
  consistency: 1.0
  sharpness: 3.0
trainer:
  epochs: 250
  patience: null
  lr: 0.03
  schedule: cosine
