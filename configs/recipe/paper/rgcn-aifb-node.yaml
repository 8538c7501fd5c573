# Schlichtkrull et al. 2018: all the training nodes, for a fixed number of epochs.
defaults:
  - /recipe/common/paper@_global_
  - _self_
dataset:
  validation: 0.0
model:
  layers: 2
  hidden: 16
  inputs: one_hot
trainer:
  epochs: 50
  patience: null
  lr: 0.01
