# Veličković et al. 2018, with the dropout on values that their code adds.
defaults:
  - /recipe/common/paper@_global_
  - _self_
dataset:
  normalize: true
model:
  layers: 2
  hidden: 64
  heads: 8
  output_heads: 1
  activation: elu
  input_dropout: 0.6
  dropout: 0.6
  attention_dropout: 0.6
  value_dropout: 0.6
trainer:
  epochs: 2000
  patience: 100
  monitor: loss
  lr: 0.005
  weight_decay: 0.0005
