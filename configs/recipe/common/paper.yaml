# @package _global_
# What the papers' recipes share: bare layers, and Adam at a constant rate.
model:
  inputs: raw
  output: layer
  skip: none
  norm: none
  input_dropout: 0.0
  dropout: 0.0
task:
  calibrate: false
trainer:
  weigh_loss: false
  optimizer: adam
  weight_decay: 0.0
  schedule: constant
  warmup: 0.0
  clip: null
