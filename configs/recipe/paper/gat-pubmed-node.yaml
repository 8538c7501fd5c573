# Veličković et al. 2018: the Cora model with eight output heads, more weight decay and a higher rate.
defaults:
  - /recipe/paper/gat-cora-node@_global_
  - _self_
model:
  output_heads: 8
trainer:
  lr: 0.01
  weight_decay: 0.001
