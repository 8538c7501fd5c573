# Chosen on validation.
defaults:
  - /recipe/common/citations@_global_
  - _self_
model:
  input_dropout: 0.14
  dropout: 0.72
  attention_dropout: 0.68
  value_dropout: 0.42
task:
  consistency: 0.95
trainer:
  epochs: 150
  lr: 0.09
  weight_decay: 0.0006
