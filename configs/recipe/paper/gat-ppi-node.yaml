# Veličković et al. 2018, in the form of DGL's example. The paper has only the middle skip.
defaults:
  - /recipe/common/paper@_global_
  - _self_
model:
  layers: 3
  hidden: 1024
  heads: 4
  output_heads: 6
  skip: [none, identity, linear]
  activation: elu
trainer:
  epochs: 200
  patience: 100
  batch_size: 2
  lr: 0.005
