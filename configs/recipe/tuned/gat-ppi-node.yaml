# Chosen on validation, for a high score in few steps. Width and GELU helped, and dropout hurt.
# More epochs add a little.
model:
  layers: 3
  hidden: 512
  heads: 8
  inputs: raw
  output: linear
  skip: linear
  norm: layer
  activation: gelu
  input_dropout: 0.0
  dropout: 0.0
  edge_dropout: 0.0
task:
  label_smoothing: 0.005
trainer:
  epochs: 12
  patience: null
  batch_size: 1
  optimizer: muon
  lr: 0.03
  beta2: 0.99
  weight_decay: 0.1
  schedule: linear
  warmup: 0.05
  clip: 0.01 # so low that it scales large and small gradients to one size
