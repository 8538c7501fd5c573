# Chosen on validation. One layer beat two, and a linear one beat ReLU.
model:
  block: plain
  layers: 1
  hidden: 256
  weights: block
  blocks: 16
  skip: identity
  activation: none
  input_dropout: 0.4
  dropout: 0.1
  edge_dropout: 0.0
task:
  decoder: complex
  hide: pairs # no held-out link of this split joins two nodes that a training link joins
  steps_per_epoch: 20
  dropout: 0.2
trainer:
  epochs: 20
  optimizer: adamw
  lr: 0.01
  weight_decay: 0.05
