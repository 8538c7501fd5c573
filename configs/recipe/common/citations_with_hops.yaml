# @package _global_
# One attention layer with a skip, and then hops that have no parameters to overfit.
defaults:
  - /recipe/common/citations@_global_
  - _self_
model:
  layers: 1
  output: linear
  skip: linear
  hops: 5
task:
  sharpness: 4.0
trainer:
  epochs: 150
  weight_decay: 0.002
