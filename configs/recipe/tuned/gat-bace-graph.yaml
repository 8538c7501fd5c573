# Chosen on validation, from a handful of settings with one seed each.
model:
  block: residual
  layers: 3
  hidden: 64
  input_dropout: 0.0
  node_dropout: 0.0
  dropout: 0.2
task:
  pool: all
trainer:
  epochs: 30
  patience: null
  optimizer: muon
  lr: 0.01
  weight_decay: 0.1
